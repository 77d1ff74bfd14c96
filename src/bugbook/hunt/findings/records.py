"""One finding, and one detector's coverage."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from bugbook.core.markup import escape, fence
from bugbook.hunt.cases import Kind as Kind
from bugbook.verdict.outcome import Evidence

OWN_ERROR = "bugbook-error"  # how a case ends when a detector's own code fails
KIND_HEADINGS = {
    Kind.WRONG_ANSWER: "Silent wrong answer",
    Kind.CRASH_ON_VALID: "Crash or assert on valid input",
    Kind.ERROR_ON_VALID: "Error on valid input",
    Kind.EXCESS_COST: "Excess time or memory",
    Kind.CRASH_ON_INVALID: "Crash or assert on invalid input",
}


@dataclass(frozen=True, repr=False)
class Finding:
    op: str
    detector: str
    detail: str  # what was changed in the call, and what happened
    evidence: Evidence
    repro: str  # a script that fails while the fault is there
    kind: Kind
    cause: str  # the same for findings that fail in the same way
    torch: str

    @property
    def rank(self) -> tuple[int, str, str, str, bool]:
        """A sort key that puts the worst kind first."""
        dry = self.evidence == Evidence.DRY_GPU
        return list(Kind).index(self.kind), self.detector, self.cause, self.op, dry

    @property
    def heading(self) -> str:
        return f"{KIND_HEADINGS[self.kind]}: {self.cause}"

    @property
    def origin(self) -> str:
        dry = self.evidence == Evidence.DRY_GPU
        where = "only on dry GPUs, which are simulated" if dry else "on real hardware"
        return f"found by {self.detector}, seen {where}"

    @property
    def evidence_label(self) -> str:
        return "seen only on dry GPUs" if self.evidence == Evidence.DRY_GPU else self.evidence

    def __repr__(self) -> str:
        repro = [f"    {line}".rstrip() for line in self.repro.splitlines()]
        lines = [self.heading, f"  {self.detail}", f"  ({self.origin})"]
        return printable([*lines, "  This script shows it:", "", *repro])

    def _repr_markdown_(self) -> str:
        return f"**{escape(self.heading)}**\n\n{self.in_markdown(folded=False)}"

    def in_markdown(self, folded: bool) -> str:
        tag = "<details>" if folded else "<details open>"
        summary = f"{tag}<summary>A script that shows it</summary>"
        detail = f"{escape(self.detail)} *({escape(self.origin)})*"
        return "\n\n".join([detail, summary, fence(self.repro, "python"), "</details>"])


def printable(lines: Iterable[str]) -> str:
    """Join the lines, without the control characters that an error message may hold."""
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


@dataclass
class Coverage:
    """How many operators one detector tried. `applied` is `exercised` plus `could_not_run`."""

    applied: int = 0
    exercised: int = 0
    could_not_run: int = 0
    did_not_apply: int = 0
    excluded: int = 0
    # Mutated calls, by how they ended: held, refused, failed, could-not-run or OWN_ERROR.
    cases: dict[str, int] = field(default_factory=dict)
    why_cases_could_not_run: dict[str, int] = field(default_factory=dict)  # in exercised operators
    why_cases_failed: dict[str, int] = field(default_factory=dict)  # by cause
    # Each reason, with the operators that it concerns.
    why_could_not_run: dict[str, list[str]] = field(default_factory=dict)
    why_did_not_apply: dict[str, list[str]] = field(default_factory=dict)
    why_excluded: dict[str, list[str]] = field(default_factory=dict)
