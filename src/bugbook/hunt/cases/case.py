"""What the detectors share: a case, and the ways in which it can end."""

import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor

from bugbook.hunt.cases import DRY, UNCOMPARED, Kind
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.comparing import difference, values
from bugbook.hunt.cases.errors import headline, is_device_fault, is_misplaced, is_operators
from bugbook.hunt.cases.whereabouts import whereabouts

_NO_DERIVATIVE = re.compile(r"derivative|no autograd formula|not differentiable|leaf Variable")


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
    """The operator turned the mutated input down with an ordinary error."""


@dataclass
class Wrong(Exception):
    """What must hold did not. The script fails an assertion, or for ERROR_ON_VALID, raises."""

    cause: str
    detail: str
    script: str
    kind: Kind = Kind.WRONG_ANSWER


@dataclass(frozen=True)
class Case:
    call: Call  # after the mutation
    probe: Callable[[], None]  # returns when all is well; the operator's errors pass through
    valid: Callable[[], bool] = lambda: True  # asked after a crash, to rank it
    crash_script: Callable[[], str] | None = None  # when the bare call is not enough


def device_at(place: str) -> str:
    return "cuda:0" if place == DRY else place


@contextmanager
def as_control(what: str) -> Iterator[None]:
    """An error in here is not the mutation's doing."""
    try:
        yield
    except (CannotRun, Refused):
        raise
    except Exception as error:
        if is_device_fault(error) or not is_operators(error):
            raise
        raise CannotRun(f"{what} fails: {headline(error)}") from error


@lru_cache(maxsize=8)
def _error_of(call: Call) -> str | None:
    try:
        call.run()
    except Exception as error:
        if is_device_fault(error) or not is_operators(error):
            raise
        return headline(error)
    return None


def runs(call: Call) -> bool:
    return _error_of(call) is None


def require_example(on_host: Call, call: Call) -> None:
    """The call must work before it is changed. `on_host` is the same call on the CPU."""
    if call.device != "cpu" and not runs(on_host) and runs(on_host.with_backward(False)):
        call = on_host  # its backward pass failed there, so it does not go to the GPU
    if error := _error_of(call):
        if call.backward and _NO_DERIVATIVE.search(error):
            raise DoesNotApply("it has no derivative")
        failure = ExampleFails(call, error, runs(on_host))
        if call.backward and not failure.misplaced:
            raise CannotRun(f"the backward pass fails on {call.device} before any change: {error}")
        raise failure
    if not call.backward and (why := _why_uncompared(on_host if runs(on_host) else call)):
        raise CannotRun(f"{UNCOMPARED}: {why}")


@lru_cache(maxsize=8)
def _why_uncompared(call: Call) -> str | None:
    results = call.run()
    for result in results:
        try:
            isinstance(result, Tensor) or pickle.dumps(result)
        except Exception:  # an object can refuse in any way
            return f"a {type(result).__name__} in it cannot be opened. Return what that holds"
    # A dry GPU runs no kernel, so only the CPU shows that nothing was written.
    if call.device == "cpu" and all(part is None for part in call.returned(call.inputs())):
        untouched = replace(call, function=lambda *args, **kwargs: None, simple=set())
        before, after = ([r for r in its if r is not None] for its in (untouched.run(), results))
        if not difference(values(after), values(before), 0):
            return "it returns nothing, and changes none of its arguments"
    return None


def screen(example: Call, mutated: Call) -> None:
    """Keep from a GPU what the CPU refuses: bad input can take a GPU down.

    `example` is on the CPU. An operator that cannot run there at all has no such screen.
    """
    if mutated.device == "cpu":
        return
    with screening():
        if runs(example.with_backward(False)) and not runs(mutated.on("cpu")):
            raise Refused


@contextmanager
def screening(on_the_cpu: bool = True) -> Iterator[None]:
    """A crash in here is the CPU's, and only means that the input goes no further."""
    whereabouts.screening = on_the_cpu
    try:
        yield
    finally:
        whereabouts.screening = False


def may_hold_indices(tensor: Tensor) -> bool:
    """Floats may too, as in a table of boxes whose first column says which image each is in."""
    if not tensor.numel() or not (tensor.ndim and tensor.is_floating_point()):
        return bool(tensor.numel()) and tensor.dtype in (torch.int32, torch.int64)
    rows = tensor.reshape(-1, tensor.size(-1)).double()
    return bool(((rows == rows.round()) & (rows >= 0)).all(0).any())
