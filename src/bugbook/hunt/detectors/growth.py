"""The bytes that a pass allocates grow no faster than those of its inputs and outputs."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bugbook.core.host import MIB
from bugbook.hunt.cases import Kind
from bugbook.hunt.cases import evaluation as ev
from bugbook.hunt.cases.calls import Call, tracked_in
from bugbook.hunt.cases.case import CannotRun, Case, DoesNotApply, Wrong
from bugbook.hunt.cases.dim_arguments import dim_arguments
from bugbook.hunt.cases.literals import Name
from bugbook.hunt.cases.resizing import (
    TRIAL_LENGTH,
    Resizing,
    dims_of,
    resizing_all,
    resizing_count,
    resizing_from,
    work_of,
)

TRAITS = {"examples": 3}
# Twice the length doubles the excess of a quadratic cost. A logarithm adds far less.
_RISING, _STEEP = 1.15, 1.5
_EXCESS = 16  # times the bytes of the inputs and outputs
_ENOUGH_BYTES = 16 * MIB  # by which a blocked kernel's buffers have stopped growing
_LONGEST = 2**14
_MOST_SECONDS = 2  # arithmetic may grow far faster than memory

_Way = Callable[[Call], Resizing]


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
    counts = [s for s, n in ev.arguments_of(call) if type(n) is int and n > 0 and s not in taken]
    ways: list[_Way] = [partial(resizing_from, dim=dim) for dim in dims]
    if len(dims) > 1:
        ways.append(resizing_all)
    ways += [partial(resizing_count, slot=s, with_dims=d) for s in counts for d in (True, False)]
    if not ways:
        raise DoesNotApply("it takes no dim or count to grow")
    for example in call.passes():
        for way in ways:
            yield ev.case(example, place, _probe, _crash_script, way)


def _counts_steps(resizing: Resizing) -> bool:
    """Whether it has a count that does not make the results more or larger, as iterations."""
    if resizing.count is None:
        return False
    more = ev.forward(resizing.at(2 * TRIAL_LENGTH))
    fewer = more.with_argument(resizing.count, TRIAL_LENGTH)
    small, large = (
        sum(1 + r.numel() if isinstance(r, Tensor) else 1 for r in ev.attempt(call.run) or ())
        for call in (fewer, more)
    )
    return large <= small


def _cost(resizing: Resizing, length: int, wanted: tuple[int, ...]) -> _Cost:
    call = resizing.at(length).with_backward(False)
    inputs = call.inputs()
    leaves = [inputs[index].requires_grad_() for index in wanted]
    outputs: list[Any] = call.apply(inputs) if wanted else []
    outs = tracked_in(outputs)
    upstream = [torch.ones_like(out) for out in outs]

    def work() -> None:
        if wanted:
            ev.grad(outs, leaves, upstream)
        else:
            outputs.extend(call.apply(inputs))

    began = time.process_time()
    allocated, seconds = work_of(work).allocated, time.process_time() - began
    tensors = [tensor for tensor in outputs if isinstance(tensor, Tensor)]
    return _Cost(length, allocated, sum(t.numel() * t.element_size() for t in tensors), seconds)


def _first_length(resizing: Resizing) -> int:
    at_once = max(Counter(index for index, _ in resizing.dims).values(), default=1)
    return {1: 2 * TRIAL_LENGTH, 2: TRIAL_LENGTH}.get(at_once, TRIAL_LENGTH // 2)


def _last_doubling(
    resizing: Resizing, wanted: tuple[int, ...], steps: int
) -> tuple[_Cost, _Cost] | None:
    """The length doubles while the excess rises, until the bytes are enough to matter."""
    before = _cost(resizing, _first_length(resizing), wanted)
    while before.length < _LONGEST and before.needed < _ENOUGH_BYTES:
        after = _cost(resizing, 2 * before.length, wanted)
        if after.excess <= _RISING * steps * before.excess:
            return None
        if after.allocated >= _ENOUGH_BYTES and after.excess >= _EXCESS:
            return (before, after) if after.excess >= _STEEP * steps * before.excess else None
        if after.seconds * max(2, after.seconds / before.seconds) > _MOST_SECONDS:
            raise CannotRun("at the next size it would take too long")
        before = after
    return None


def _probe(way: _Way, call: Call) -> None:
    resizing, wanted = way(call), ev.wanted_in(call)
    # Twice the steps may take twice the work, unless the forward pass does without.
    steps = 2 if _counts_steps(resizing) else 1
    if steps == 2 and wanted:
        small, large = (_cost(resizing, n, ()) for n in (TRIAL_LENGTH, 2 * TRIAL_LENGTH))
        steps = 2 if large.excess > _RISING * small.excess else 1
    if not (found := _last_doubling(resizing, wanted, steps)):
        return
    if wanted and _last_doubling(resizing, (), steps):
        raise DoesNotApply("the forward pass grows too fast already")
    before, after = found
    allowed = _STEEP * steps * after.needed / before.needed
    lines = [
        f"growth = bytes_allocated({after.length}) / bytes_allocated({before.length})",
        f'assert growth < {allowed - 0.05:.1f}, f"the bytes grow {{growth:.1f}} times"',
    ]
    raise Wrong(
        f"the {'backward' if wanted else 'forward'} pass allocates more than its data call for",
        f"allocates {after.allocated / MIB:.0f} MiB for {after.needed / MIB:.2g} MiB of inputs and "
        f"outputs, at {resizing.words} with n = {after.length}. That is "
        f"{after.allocated / before.allocated:.1f} times as much as at half that n, for "
        f"{after.needed / before.needed:.1f} times the data",
        _script(resizing, wanted, lines),
        Kind.EXCESS_COST,
    )


def _script(resizing: Resizing, wanted: tuple[int, ...], ending: list[str]) -> str:
    call = resizing.with_shapes(Name("n"))
    *steps, work = ev.pass_lines(call, wanted)
    lines = [
        *resizing.input_lines(),
        *steps,
        "with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:",
        f"    {work}",
        'events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]',
        "sum(max(event.nbytes(), 0) for event in events)",
    ]
    return call.script([*ev.define("def bytes_allocated(n):", lines), "", *ending])


def _crash_script(way: _Way, call: Call) -> str:
    resizing = way(call)
    lengths = [_first_length(resizing) << doublings for doublings in range(4)]
    return _script(resizing, ev.wanted_in(call), [f"for n in {lengths}:", "    bytes_allocated(n)"])
