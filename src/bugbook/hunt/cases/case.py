"""A case is one changed call with the probe that judges it. These are the ways it can end."""

from collections.abc import Callable
from dataclasses import dataclass

from bugbook.hunt.cases import DRY, Kind
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.errors import is_misplaced


class DoesNotApply(Exception):
    """The detector has nothing to change in this call."""


class CannotRun(Exception):
    """The case could not be tried, through no fault that it looks for."""


class ExampleFails(CannotRun):
    """The call fails before any detector has changed it."""

    def __init__(self, call: Call, error: str, works_on_cpu: bool) -> None:
        super().__init__(f"the example fails on {call.device} before any change: {error}")
        self.call, self.error = call, error
        self.misplaced = works_on_cpu and is_misplaced(error)  # a tensor stayed on the CPU


class Refused(Exception):
    """The operator turned the changed input down with an ordinary error."""


@dataclass
class Wrong(Exception):
    """The probe found a fault. The script fails an assertion, or for ERROR_ON_VALID, raises."""

    cause: str
    detail: str
    script: str
    kind: Kind = Kind.WRONG_ANSWER


@dataclass(frozen=True)
class Case:
    """One changed call, and how to judge it."""

    call: Call  # after the change
    probe: Callable[[], None]  # returns when all is well; the operator's errors pass through
    valid: Callable[[], bool] = lambda: True  # asked after a crash, to rank it
    crash_script: Callable[[], str] | None = None  # when the bare call is not enough


def device_at(place: str) -> str:
    return "cuda:0" if place == DRY else place
