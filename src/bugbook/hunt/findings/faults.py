"""Read the stored hunt in findings/, and group its findings into faults by their reviews."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from bugbook.catalog import discovery
from bugbook.catalog.records import Bug
from bugbook.core import stored
from bugbook.core.errors import UsageError
from bugbook.hunt.findings.paths import CONTENT, WATCHED
from bugbook.hunt.findings.records import Finding, Kind
from bugbook.hunt.findings.results import Findings, load_findings

HUNT = CONTENT / "findings/findings.json"
REVIEWS = CONTENT / "findings/reviews.toml"


class Review(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The judgement of one fault. The top of reviews.toml describes the keys."""

    id: Annotated[str, msgspec.Meta(pattern=f"^{discovery.ID_PATTERN}$")]
    title: str
    ops: tuple[str, ...]
    note: str
    reduced: str = ""
    detector: str = ""
    cause: str = ""
    fault: bool = True
    private: bool = False
    optional: bool = False
    status: str = "no report found"
    upstream: str = ""
    notebook: str = ""

    def covers(self, finding: Finding) -> bool:
        narrowed = self.detector in ("", finding.detector) and self.cause in ("", finding.cause)
        return finding.op in self.ops and narrowed

    @property
    def script(self) -> str:
        """The reduced script with its imports, or "" if there is none."""
        if bug := self.watched:
            return bug.repro.read_text()
        functional = "import torch.nn.functional as F\n" if "F." in self.reduced else ""
        return f"import torch\n{functional}\n{self.reduced}\n" if self.reduced else ""

    @property
    def watched(self) -> Bug | None:
        return discovery.load(WATCHED / self.id) if (WATCHED / self.id).is_dir() else None


class _File(msgspec.Struct):
    review: list[Review]


@dataclass(frozen=True)
class Fault:
    review: Review
    findings: list[Finding] = field(default_factory=list)

    @property
    def kind(self) -> Kind:
        """The kind of its worst finding."""
        return min(self.findings, key=lambda finding: finding.rank).kind


def stored_hunt() -> Findings:
    return load_findings(HUNT)


def reviews() -> list[Review]:
    return stored.read(REVIEWS, _File).review


def faults_in(findings: Iterable[Finding]) -> list[Fault]:
    """Group findings by review: the worst kind first, and false alarms last.

    Within a kind, public operators come first, in the order of their reviews.
    """
    faults, unreviewed = [Fault(review) for review in reviews()], []
    for finding in findings:
        if fault := next((fault for fault in faults if fault.review.covers(finding)), None):
            fault.findings.append(finding)
        else:
            unreviewed.append(f"{finding.op} ({finding.detector})")
    if unreviewed:
        raise UsageError(f"{REVIEWS} has no review of {', '.join(dict.fromkeys(unreviewed))}.")
    return sorted(
        (fault for fault in faults if fault.findings),
        key=lambda its: (not its.review.fault, list(Kind).index(its.kind), its.review.private),
    )
