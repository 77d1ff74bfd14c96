"""What the hunt's processes tell each other: a fork its worker, and a worker its caller."""

from collections import Counter
from enum import StrEnum
from typing import Any

import msgspec

from bugbook.catalog.records import Symptom
from bugbook.hunt.findings.records import OWN_ERROR, Finding, Kind


class Status(StrEnum):
    """How a case ended. findings.json stores these words."""

    HELD = "held"  # it passed
    REFUSED = "refused"  # the operator raised an ordinary error
    FAILED = "failed"
    COULD_NOT_RUN = "could-not-run"
    DOES_NOT_APPLY = "does-not-apply"
    EXCLUDED = "excluded"
    BUGBOOK_ERROR = OWN_ERROR


TRIED = (Status.HELD, Status.REFUSED, Status.FAILED)


class Suspect(msgspec.Struct):
    """A case that failed once. It becomes a finding when its script fails again."""

    finding: Finding
    symptom: Symptom
    confirmed: bool | None = None  # None until that is known

    @property
    def key(self) -> str:
        found = self.finding
        # One stray write can end in several signals, so those count as one cause.
        cause = "signal" if self.symptom == Symptom.SIGNAL else found.cause
        return "|".join([found.op, found.detector, found.evidence, cause])


class Ending(msgspec.Struct, omit_defaults=True):
    """How one case ended."""

    status: Status
    reason: str = ""
    suspect: Suspect | None = None
    fault: str | None = None  # a real GPU's, after which nothing more is sent to it
    example_error: str | None = None  # of the call as it was given


class _Message(msgspec.Struct, tag=True, tag_field="kind"):
    def to_json(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)  # type: ignore[no-any-return]


# From a fork


class CaseBegan(_Message):
    number: int
    task: int


class CaseEnded(_Message):
    task: int
    ending: Ending


class Unloadable(_Message):
    """The operator's examples could not be made."""

    reason: str


class OperatorDone(_Message):
    pass


# From a worker


class Started(_Message):
    total: int  # of operators, in all shards


class Refusal(_Message):
    """The job was a usage error."""

    text: str


class OperatorResult(_Message):
    """How all the cases of one operator ended."""

    op: str
    torch: str
    endings: dict[str, dict[Status, dict[str, int]]] = {}  # by detector, status and reason
    suspects: dict[str, Suspect] = {}  # by key
    example_error: str | None = None
    fault: str | None = None

    def add(self, detector: str, ending: Ending) -> None:
        reasons = self.endings.setdefault(detector, {}).setdefault(ending.status, {})
        reasons[ending.reason] = reasons.get(ending.reason, 0) + 1
        self.fault = self.fault or ending.fault
        self.example_error = self.example_error or ending.example_error
        if suspect := ending.suspect:
            # The first case of each cause speaks for the rest, unless a later one has valid input.
            first = self.suspects.setdefault(suspect.key, suspect)
            self.suspects[suspect.key] = min(first, suspect, key=_has_invalid_input)

    @property
    def statuses(self) -> Counter[Status]:
        """How many cases ended in each way."""
        counts = Counter[Status]()
        for by_status in self.endings.values():
            counts.update({status: sum(its.values()) for status, its in by_status.items()})
        return counts


class Rerun(_Message):
    """Whether a suspect's script failed again. Only the journal holds these."""

    key: str
    confirmed: bool


ForkMessage = CaseBegan | CaseEnded | Unloadable | OperatorDone
WorkerMessage = Started | Refusal | OperatorResult


def could_not_run(reason: str, **more: Any) -> Ending:
    return Ending(Status.COULD_NOT_RUN, reason, **more)


def _has_invalid_input(suspect: Suspect) -> bool:
    return suspect.finding.kind == Kind.CRASH_ON_INVALID
