"""The bytes that a pass allocates grow no faster than those of its inputs and outputs."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bugbook.core.host import MIB
from bugbook.hunt.cases import Kind
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun, Case, DoesNotApply, Wrong
from bugbook.hunt.cases.dim_arguments import dim_arguments
from bugbook.hunt.cases.experiments import Experiment, script
from bugbook.hunt.cases.guards import attempt, guarded_case, with_working_gradients
from bugbook.hunt.cases.passes import Op, tracked
from bugbook.hunt.cases.resizing import (
    TRIAL_LENGTH,
    Resizing,
    dims_of,
    resizing_all,
    resizing_count,
    resizing_from,
)

TRAITS = {"examples": 3}
# Twice the length doubles the excess of a quadratic cost. A logarithm adds far less.
_RISING, _STEEP = 1.15, 1.5
_EXCESS = 16  # times the bytes of the inputs and outputs
_ENOUGH_BYTES = 16 * MIB  # by which a blocked kernel's buffers have stopped growing
_LONGEST = 2**14
_MOST_SECONDS = 2  # arithmetic may grow far faster than memory

_Way = Callable[[Call], Resizing]


def bytes_allocated(work: Callable[[], object]) -> int:
    """The bytes that torch allocates for the work, with those that it frees again."""
    with (
        torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile,
        torch.autograd.set_multithreading_enabled(False),  # it misses events on a GPU's thread
    ):
        work()
    return sum(max(event.nbytes(), 0) for event in profile.kineto_results.events())


def forward_bytes(op: Op, inputs: list[Tensor]) -> int:
    return bytes_allocated(lambda: op(*inputs))


def backward_bytes(op: Op, inputs: list[Tensor]) -> int:
    leaves, outs = tracked(inputs), tracked(op(*inputs))
    upstream = [torch.ones_like(out) for out in outs]
    return bytes_allocated(lambda: torch.autograd.grad(outs, leaves, upstream, allow_unused=True))


class _Cost(NamedTuple):
    length: int
    allocated: int
    needed: int
    seconds: float

    @property
    def excess(self) -> float:
        return self.allocated / max(self.needed, 1)


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    dims, taken = dims_of(call), dim_arguments(call)
    counts = [s for s, n in call.arguments if type(n) is int and n > 0 and s not in taken]
    ways: list[_Way] = [partial(resizing_from, dim=dim) for dim in dims]
    if len(dims) > 1:
        ways.append(resizing_all)
    ways += [partial(resizing_count, slot=s, with_dims=d) for s in counts for d in (True, False)]
    if not ways:
        raise DoesNotApply("it takes no dim or count to grow")
    for example in call.passes():
        for way in ways:
            yield guarded_case(example, place, _probe, _experiments, way)


def _counts_steps(resizing: Resizing) -> bool:
    """Whether it has a count that does not make the results more or larger, as iterations."""
    if resizing.count is None:
        return False
    more = resizing.at(2 * TRIAL_LENGTH).forward
    fewer = more.with_argument(resizing.count, TRIAL_LENGTH)
    small, large = (
        sum(1 + r.numel() if isinstance(r, Tensor) else 1 for r in attempt(call.run) or ())
        for call in (fewer, more)
    )
    return large <= small


def _experiment(resizing: Resizing, length: int) -> Experiment:
    call = resizing.at(length)
    return Experiment(call, backward_bytes if call.backward else forward_bytes)


def _cost(resizing: Resizing, length: int) -> _Cost:
    results: list[Any] = []

    def keeping_results(op: Op, *inputs: Tensor) -> list[Any]:
        results.extend(op(*inputs))
        return results

    experiment, began = _experiment(resizing, length), time.process_time()
    allocated = experiment.run(lambda op: partial(keeping_results, op))
    needed = sum(x.numel() * x.element_size() for x in results if isinstance(x, Tensor))
    return _Cost(length, allocated, needed, time.process_time() - began)


def _first_length(resizing: Resizing) -> int:
    at_once = max(Counter(index for index, _ in resizing.dims).values(), default=1)
    return {1: 2 * TRIAL_LENGTH, 2: TRIAL_LENGTH}.get(at_once, TRIAL_LENGTH // 2)


def _last_doubling(resizing: Resizing, steps: int) -> tuple[_Cost, _Cost] | None:
    """Double the length while the excess rises. Gives the last two costs, if they are a fault."""
    before = _cost(resizing, _first_length(resizing))
    while before.length < _LONGEST and before.needed < _ENOUGH_BYTES:
        after = _cost(resizing, 2 * before.length)
        if after.excess <= _RISING * steps * before.excess:
            return None
        if after.allocated >= _ENOUGH_BYTES and after.excess >= _EXCESS:
            return (before, after) if after.excess >= _STEEP * steps * before.excess else None
        if after.seconds * max(2, after.seconds / before.seconds) > _MOST_SECONDS:
            raise CannotRun("at the next size it would take too long")
        before = after
    return None


def _resizing(call: Call, way: _Way) -> Resizing:
    return replace(way(call), call=with_working_gradients(call))


def _probe(call: Call, way: _Way) -> None:
    # Not in the experiment: a script that sets a variable needs a process of its own to confirm.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    resizing = _resizing(call, way)
    forward = replace(resizing, call=call.forward)
    # Twice the steps may take twice the work, unless the forward pass does without.
    steps = 2 if _counts_steps(resizing) else 1
    if steps == 2 and call.backward:
        small, large = (_cost(forward, n) for n in (TRIAL_LENGTH, 2 * TRIAL_LENGTH))
        steps = 2 if large.excess > _RISING * small.excess else 1
    if not (found := _last_doubling(resizing, steps)):
        return
    if call.backward and _last_doubling(forward, steps):
        raise DoesNotApply("the forward pass grows too fast already")
    before, after = found
    allowed = _STEEP * steps * after.needed / before.needed
    check = f'assert large / small < {allowed - 0.05:.1f}, f"{{large / small:.1f}} times the bytes"'
    smaller, larger = (_experiment(resizing, cost.length) for cost in found)
    which = "backward" if call.backward else "forward"
    raise Wrong(
        f"the {which} pass allocates more than its data call for",
        f"allocates {after.allocated / MIB:.0f} MiB for {after.needed / MIB:.2g} MiB of inputs and "
        f"outputs, at {resizing.words} with n = {after.length}. That is "
        f"{after.allocated / before.allocated:.1f} times as much as at half that n, for "
        f"{after.needed / before.needed:.1f} times the data",
        script(small=smaller, large=larger, check=check),
        Kind.EXCESS_COST,
    )


def _experiments(call: Call, way: _Way) -> list[Experiment]:
    resizing = _resizing(call, way)
    return [_experiment(resizing, _first_length(resizing) << doublings) for doublings in range(4)]
