"""The result of one hunt or check, and its file, findings.json."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from bugbook.core import stored
from bugbook.hunt.findings import text
from bugbook.hunt.findings.records import OWN_ERROR, Coverage, Finding


class _File(msgspec.Struct):
    title: str
    torch: str
    stopped: str | None
    findings: list[Finding]
    unconfirmed: list[Finding]
    coverage: dict[str, Coverage]


class Findings(list[Finding]):
    """The findings, worst first. Its attributes say what was covered."""

    def __init__(
        self,
        findings: Iterable[Finding],
        *,
        title: str,
        torch: str,
        coverage: Mapping[str, Coverage],
        unconfirmed: Iterable[Finding] = (),
        stopped: str | None = None,
    ) -> None:
        super().__init__(sorted(findings, key=lambda finding: finding.rank))
        self.title = title
        self.torch = torch
        self.coverage = dict(coverage)
        # Failures seen once, whose scripts did not fail again or were never run.
        self.unconfirmed = sorted(unconfirmed, key=lambda finding: finding.rank)
        self.stopped = stopped  # the device fault that ended the work early
        self.failing_examples: list[str] = []  # each a name, and the error of its unchanged call

    @property
    def unchecked(self) -> list[str]:
        """The operators on which no detector ran a case."""
        whys = ((c.why_could_not_run, c.why_did_not_apply) for c in self.coverage.values())
        left_out = [{op for why in its for ops in why.values() for op in ops} for its in whys]
        return sorted(set.intersection(*left_out)) if left_out else []

    @property
    def broken(self) -> list[str]:
        """The detectors whose own code failed."""
        return [name for name, coverage in self.coverage.items() if OWN_ERROR in coverage.cases]

    def why_it_fails(self) -> list[str]:
        """Why `bugbook check` fails: it has findings, or something could not be checked."""
        found = [text.counted(len(self), "finding")] if self else []
        return [*found, *text.gaps(self)]

    def by_cause(self) -> list[list[Finding]]:
        groups: dict[object, list[Finding]] = {}
        for finding in self:
            groups.setdefault((finding.kind, finding.detector, finding.cause), []).append(finding)
        return list(groups.values())

    def to_json(self) -> str:
        return stored.to_json(
            _File(self.title, self.torch, self.stopped, list(self), self.unconfirmed, self.coverage)
        )

    def to_text(self, repros: bool = False, known: int = 0) -> str:
        """For a terminal. `known` counts the findings that a baseline has taken out."""
        return text.as_text(self, repros, known)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_markdown_(self) -> str:
        return text.as_markdown(self)


def load_findings(path: Path) -> Findings:
    """Read what `--json` printed."""
    advice = "It is not the output of bugbook hunt or check with --json."
    return Findings(**msgspec.structs.asdict(stored.read(path, _File, advice=advice)))
