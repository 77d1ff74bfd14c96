"""Checks that keep a detector from false alarms, and a GPU from input that could take it down."""

import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from bugbook.hunt.cases import UNCOMPARED
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun, Case, DoesNotApply, ExampleFails, Refused, Wrong
from bugbook.hunt.cases.comparing import difference, is_inexact, values
from bugbook.hunt.cases.errors import headline, is_device_fault, is_operators, is_ordinary_error
from bugbook.hunt.cases.experiments import Experiment, script
from bugbook.hunt.cases.passes import backward_pass, tracked
from bugbook.hunt.cases.whereabouts import whereabouts

_NO_DERIVATIVE = re.compile(r"derivative|no autograd formula|not differentiable|leaf Variable")


def guarded_case(
    call: Call,
    place: str,
    probe: Callable[..., None],
    experiments: Callable[..., Sequence[Experiment]],
    *details: Any,
) -> Case:
    """A case whose example must work first, and whose probe runs on the CPU before a GPU.

    `probe` and `experiments` get the call and the details. After a crash, the script runs what
    `experiments` gives.
    """
    on_cpu, placed = _placed(call, "cpu"), _placed(call, place)

    def guarded() -> None:
        require_example(on_cpu.forward, placed.forward)
        if place != "cpu" and runs(on_cpu.forward):
            try:
                with screening(), suppress(Wrong):
                    probe(on_cpu, *details)
            except Exception as error:
                if is_operators(error):
                    raise Refused from error
                raise
        probe(placed, *details)

    return Case(placed, guarded, crash_script=lambda: script(*experiments(placed, *details)))


@lru_cache(maxsize=64)
def _placed(call: Call, device: str) -> Call:
    """One object for all the cases, since what they learn about a call is cached by identity."""
    return call.on(device)


def attempt(action: Callable[[], Any]) -> Any:
    """What `action` returns, or None if the operator refuses."""
    try:
        return action()
    except Exception as error:
        if not is_ordinary_error(error):
            raise
        return None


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
    """Raise unless the call works before any change. `on_host` is the same call on the CPU."""
    if call.device != "cpu" and not runs(on_host) and runs(on_host.forward):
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
        untouched = replace(call, function=lambda *args, **kwargs: None, result_forms=set())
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
        if runs(example.forward) and not runs(mutated.on("cpu")):
            raise Refused


@contextmanager
def screening(on_the_cpu: bool = True) -> Iterator[None]:
    """Mark a trial on the CPU. A crash in here is no finding: the input only goes no further."""
    whereabouts.screening = on_the_cpu
    try:
        yield
    finally:
        whereabouts.screening = False


@lru_cache(maxsize=64)
def differentiable(call: Call) -> tuple[int, ...]:
    """The tensors whose gradients a backward call gives. An operator may refuse that of some."""

    def op(*inputs: Tensor) -> list[Any]:
        results = call.op(*inputs)
        if any(out.layout != torch.strided for out in tracked(results)):
            raise DoesNotApply("its result is not dense")
        return results

    def works(indexes: Sequence[int]) -> bool:
        return bool(attempt(lambda: backward_pass(op, call.with_backward(indexes).inputs())))

    if works(call.tracked):
        return call.tracked
    some = tuple(index for index in call.tracked if len(call.tracked) > 1 and works([index]))
    return some if some and works(some) else ()


@lru_cache(maxsize=64)
def with_working_gradients(call: Call) -> Call:
    """A backward call, without the gradients that the operator refuses. A forward one as it is."""
    if not call.backward:
        return call
    if not (wanted := differentiable(call)):
        raise DoesNotApply("it has no derivative")
    return call if wanted == call.tracked else call.with_backward(wanted)


@lru_cache(maxsize=64)
def _is_random(call: Call) -> bool:
    def state() -> Tensor:
        on_gpu = [torch.cuda.get_rng_state(call.device)] if call.device != "cpu" else []
        return torch.cat([torch.get_rng_state(), *on_gpu])

    Call(lambda: None, (), {}, "", device=call.device).run()  # which only seeds
    before = state()
    call.run()
    return not torch.equal(before, state())


def require_not_random(call: Call) -> None:
    if _is_random(call.forward):
        raise DoesNotApply("it draws random numbers")


def may_hold_indices(tensor: Tensor) -> bool:
    """Whether it holds integers, or a column of whole floats, as a table of boxes may."""
    if not tensor.numel() or not (tensor.ndim and tensor.is_floating_point()):
        return bool(tensor.numel()) and tensor.dtype in (torch.int32, torch.int64)
    rows = tensor.reshape(-1, tensor.size(-1)).double()
    return bool(((rows == rows.round()) & (rows >= 0)).all(0).any())


def may_replace_values(call: Call, index: int) -> bool:
    """Whether a tensor's floats may be replaced. Beside the first, one may hold indices."""
    tensor = call.tensors[index]
    return is_inexact(tensor) and tensor.itemsize > 1 and not (index and may_hold_indices(tensor))
