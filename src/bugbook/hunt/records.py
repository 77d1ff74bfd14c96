"""What a hunt or a check found, and what it covered."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from bugbook.errors import UsageError
from bugbook.model import Evidence

FORMAT = 1
STORED = Path(__file__).with_name("findings.json")


class Kind(StrEnum):
    """In order of rank. A crash includes an internal assert and a hang."""

    WRONG_ANSWER = "wrong-answer"
    CRASH_ON_VALID = "crash-on-valid-input"
    CRASH_ON_INVALID = "crash-on-invalid-input"


@dataclass(frozen=True)
class Finding:
    op: str
    detector: str
    detail: str  # what was changed in the call, and what happened
    evidence: Evidence
    repro: str  # a script that fails while the fault is there
    kind: Kind
    cause: str  # the same for findings that fail in the same way
    torch: str

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Finding":
        return cls(**{**data, "evidence": Evidence(data["evidence"]), "kind": Kind(data["kind"])})

    @property
    def rank(self) -> tuple[int, str, str, str, bool]:
        dry = self.evidence == Evidence.DRY_GPU
        return list(Kind).index(self.kind), self.detector, self.cause, self.op, dry


@dataclass
class Coverage:
    """One detector's reach, in operators. `applied` is `exercised` plus `could_not_run`."""

    applied: int = 0
    exercised: int = 0
    could_not_run: int = 0
    did_not_apply: int = 0
    excluded: int = 0
    # Mutated calls, by how they ended: held, refused, failed or could-not-run.
    cases: dict[str, int] = field(default_factory=dict)
    why_cases_could_not_run: dict[str, int] = field(default_factory=dict)  # in exercised operators
    # Each reason, with the operators that it concerns.
    why_could_not_run: dict[str, list[str]] = field(default_factory=dict)
    why_did_not_apply: dict[str, list[str]] = field(default_factory=dict)
    why_excluded: dict[str, list[str]] = field(default_factory=dict)


class Report(list[Finding]):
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

    @property
    def findings(self) -> list[Finding]:
        return list(self)

    def by_cause(self) -> list[list[Finding]]:
        groups: dict[object, list[Finding]] = {}
        for finding in self:
            groups.setdefault((finding.kind, finding.detector, finding.cause), []).append(finding)
        return list(groups.values())

    def to_json(self) -> str:
        data = {
            "format": FORMAT,
            "title": self.title,
            "torch": self.torch,
            "stopped": self.stopped,
            "findings": [asdict(finding) for finding in self],
            "unconfirmed": [asdict(finding) for finding in self.unconfirmed],
            "coverage": {name: asdict(coverage) for name, coverage in self.coverage.items()},
        }
        return json.dumps(data, indent=1) + "\n"

    def __repr__(self) -> str:
        from bugbook.hunt import display

        return display.as_text(self)

    def _repr_markdown_(self) -> str:
        from bugbook.hunt import display

        return display.as_markdown(self)


def load_findings(path: Path = STORED) -> Report:
    """Read the output of `bugbook hunt --json`: by default, the hunt that comes with bugbook."""
    try:
        data = json.loads(path.read_bytes())
        if data["format"] != FORMAT:
            raise UsageError(f"{path} has format {data['format']!r}; this bugbook reads {FORMAT}.")
        return Report(
            map(Finding.from_json, data["findings"]),
            title=data["title"],
            torch=data["torch"],
            coverage={name: Coverage(**fields) for name, fields in data["coverage"].items()},
            unconfirmed=map(Finding.from_json, data["unconfirmed"]),
            stopped=data["stopped"],
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is not the output of bugbook hunt: {error!r}") from error
