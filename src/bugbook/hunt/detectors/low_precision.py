"""In half and single precision, the error is no worse than rounding the inputs explains.

That bound is measured: float64 runs on inputs that are off by one rounding error.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun, Case, DoesNotApply, Wrong
from bugbook.hunt.cases.comparing import (
    OTHER_ORDER,
    as_tensor,
    difference,
    distance,
    is_inexact,
    is_written,
    unit_of,
    values,
    widened,
)
from bugbook.hunt.cases.experiments import Experiment, script
from bugbook.hunt.cases.guards import (
    attempt,
    guarded_case,
    may_replace_values,
    require_not_random,
    runs,
    with_working_gradients,
)
from bugbook.hunt.cases.layouts import CHANNELS_LAST, CONTIGUOUS, TRANSPOSED, Layout
from bugbook.hunt.cases.passes import Change, Op, Pass
from bugbook.hunt.cases.resizing import (
    TRIAL_LENGTH,
    Dim,
    Resizing,
    dims_of,
    is_resizable,
    resizing_from,
)
from bugbook.hunt.cases.rounding import nearby_results
from bugbook.measure.operators import profiled

TRAITS = {"examples": 4}
# As an error for plain and for shifted inputs, in the unit of the example's own result.
_NEGLIGIBLE = {False: 1e-3, True: 1e-2}
_HUGE = 1e12  # results past this come from input that no formula was meant for
_MOST_PIECES = 64
_MOST_SECONDS = 3  # for one run
_SHORT = 48  # a length that is not to blame


def in_dtype(
    op: Op,
    inputs: list[Tensor],
    run: Pass,
    dtype: torch.dtype,
    layout: Change = torch.Tensor.contiguous,
) -> list[Any]:
    """Run a pass in this dtype. The inputs that have the first one's shape get the layout."""
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    return run(op, [layout(x) if x.shape == inputs[0].shape else x for x in inputs])


class _Work(NamedTuple):
    allocated: int  # bytes, including those that were freed again
    steps: int  # operators called, and allocations


class _Stress(NamedTuple):
    """Input that is hard for one dtype, and the error that is too much for it."""

    dtype: torch.dtype
    length: int
    shift: int  # the mean of the inputs, whose deviation is then 1
    margin: int  # by which an error must pass the bound
    share: float  # of the result's size, which it must pass too
    most_work: _Work = _Work(allocated=2**20, steps=5000)

    def cause(self, long: bool) -> str:
        if self.dtype == torch.float16:
            return "in float16, an intermediate result overflows"
        inputs = f"{'long ' if long else ''}inputs{' far from zero' if self.shift else ''}"
        return f"in {str(self.dtype).removeprefix('torch.')}, {inputs} lose their digits"


# A large total rounds each term to a multiple of a power of two, so this mean is odd.
_LONG = _Stress(torch.float32, 49152, 4093, 500, 0.1, _Work(allocated=2**24, steps=5000))
_STRESSES = (
    _Stress(torch.float32, _SHORT, 4000, 500, 0.1),
    _LONG,
    _Stress(torch.bfloat16, 768, 0, 32, 0.1),
    _Stress(torch.float16, 384, 300, 32, 0.5),
)


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    if not any(t.is_floating_point() and t.numel() for t in call.tensors):
        raise DoesNotApply("it takes no floating-point tensor")
    dims: list[Dim | None] = [None, *dims_of(call)]
    for example in call.passes():
        for dim in dims:
            # Far from zero a softmax or a sigmoid saturates, and its gradient is all rounding.
            for stress in (s for s in _STRESSES if not (example.backward and s.shift)):
                yield guarded_case(example, place, _probe, _experiments, dim, stress)


@dataclass(frozen=True)
class _Trial:
    resizing: Resizing
    stress: _Stress
    length: int

    @property
    def draws(self) -> dict[int, str]:
        """The tensors to shift: in float16 only the first, as a product of two would overflow."""
        call, shift = self.resizing.call, self.stress.shift
        shifted = [i for i in call.operands if shift and may_replace_values(call, i)]
        shifted = shifted[:1] if self.stress.dtype == torch.float16 else shifted
        return dict.fromkeys(shifted, f"torch.randn({{}}) + {shift}")

    def rounded(self) -> Call:
        return self.resizing.at(self.length, self.draws).with_dtype(self.stress.dtype)


def _experiment(call: Call, dtype: torch.dtype, layout: Layout = CONTIGUOUS) -> Experiment:
    if layout is CONTIGUOUS:
        return Experiment(call, in_dtype, run=call.own_pass, dtype=dtype)
    return Experiment(call, in_dtype, run=call.own_pass, dtype=dtype, layout=layout.change)


def _results(call: Call, dtype: torch.dtype, layout: Layout = CONTIGUOUS) -> list[Any]:
    return list(map(as_tensor, values(_experiment(call, dtype, layout).run())))


def _layouts(call: Call) -> list[Layout]:
    others = [layout for layout in (*CHANNELS_LAST, TRANSPOSED) if layout.fits(call.tensors[0])]
    return [CONTIGUOUS, *others[:1]]


@lru_cache(maxsize=64)
def _trial_work(resizing: Resizing) -> list[_Work]:
    """The work of its float64 run at two lengths. That may grow faster than the input."""

    def run(call: Call) -> None:
        for result in attempt(partial(call.returned, call.inputs())) or ():
            if isinstance(result, Tensor):
                result.clone()  # a view may be far larger than its memory

    calls = (resizing.at(n).with_dtype(torch.float64) for n in (TRIAL_LENGTH, 2 * TRIAL_LENGTH))
    profiles = (profiled(partial(run, call), profile_memory=True) for call in calls)
    return [_Work(sum(max(e.nbytes(), 0) for e in events), len(events)) for events in profiles]


def _longest(resizing: Resizing, most_work: _Work) -> int:
    doublings = (
        math.log2(most / more) / math.ceil(math.log2(more / less) - 0.1)
        for less, more, most in zip(*_trial_work(resizing), most_work, strict=True)
        if more > 1.1 * less > 0
    )
    return 2 * TRIAL_LENGTH << max(0, int(min(doublings, default=4)))


def _trial(call: Call, dim: Dim | None, stress: _Stress) -> _Trial:
    if dim is None:
        if is_resizable(call):
            raise DoesNotApply("it is tried at larger sizes instead")
        return _Trial(Resizing(with_working_gradients(call)), stress, 0)
    resizing = resizing_from(call.forward, dim)
    length = min(stress.length, _longest(resizing, stress.most_work))
    return _Trial(replace(resizing, call=with_working_gradients(call)), stress, length)


@lru_cache(maxsize=8)
def _runs_in_double(call: Call) -> bool:
    return runs(call.with_dtype(torch.float64))


@lru_cache(maxsize=8)
def _gives_floats(call: Call) -> bool:
    """Whether it returns floats, or writes them to an argument."""
    inputs = call.inputs()
    returned = map(as_tensor, call.returned(inputs))
    written = (new for old, new in zip(call.tensors, inputs, strict=True) if is_written(old, new))
    return "other" in call.result_forms or any(map(is_inexact, (*returned, *written)))


@lru_cache(maxsize=8)
def _units(example: Call) -> dict[int, float]:
    return dict(enumerate(map(unit_of, _results(example, torch.float64))))


def _mixes_rows(trial: _Trial) -> bool:
    """Whether the two halves of an input give something else than the two ends of its results."""
    call = trial.rounded()
    head, tail = (_results(its, torch.float64) for its in trial.resizing.pieces(call, trial.length))
    for whole, first, last in zip(_results(call, torch.float64), head, tail, strict=False):
        if is_inexact(whole) and whole.ndim == first.ndim == last.ndim:
            ends = (
                whole[tuple(slice(n) for n in first.shape)],
                whole[tuple(slice(-n, None) for n in last.shape)],
            )
            if difference(ends, (first, last), 1e-9):
                return True
    return False


def _is_quick(trial: _Trial, shorter: int) -> bool:
    """Whether the run would end soon, judged from a shorter one as if its time were quadratic."""
    call = replace(trial, length=max(trial.length // shorter, TRIAL_LENGTH)).rounded()
    began = time.process_time()
    call.run()
    return (time.process_time() - began) * shorter**2 < _MOST_SECONDS


def _needs_length(trial: _Trial, call: Call, layout: Layout) -> bool:
    """Whether the length is to blame, which it is not if a short piece fails alone."""

    def fails(piece: Call) -> object:
        return _excess(trial, piece, layout, _results(piece, torch.float64))

    pieces = islice(trial.resizing.pieces(call, trial.length), _MOST_PIECES)
    return trial.length > _SHORT and not any(attempt(partial(fails, piece)) for piece in pieces)


def _probe(example: Call, dim: Dim | None, stress: _Stress) -> None:
    require_not_random(example)
    if not _runs_in_double(example.forward):
        raise CannotRun("it does not run in float64, which gives the reference")
    if not _gives_floats(example.forward):
        raise DoesNotApply("it returns no floating-point tensor")
    trial = _trial(example, dim, stress)
    if stress is _LONG:
        if not (dim and _mixes_rows(replace(trial, length=2 * TRIAL_LENGTH))):
            raise DoesNotApply("no total runs along this dim")
        if not any(_is_quick(trial, shorter) for shorter in (16, 4)):
            raise CannotRun("a long input would take too long")
    call = trial.rounded()
    exact = _results(call, torch.float64)
    for layout in _layouts(call):
        if not (found := _excess(trial, call, layout, exact)):
            continue
        if difference(_results(call, torch.float64, layout), exact, OTHER_ORDER):
            raise DoesNotApply("its float64 result depends on the layout too")
        forward = call.forward
        if call.backward and _excess(trial, forward, layout, _results(forward, torch.float64)):
            raise DoesNotApply("the forward pass is inaccurate already")
        raise _wrong(trial, call, layout, found)


class _Excess(NamedTuple):
    position: int  # of the result
    error: float
    bound: float  # on the error that rounding the inputs explains
    size: float


def _wrong(trial: _Trial, call: Call, layout: Layout, found: _Excess) -> Wrong:
    stress, (position, error, bound, size) = trial.stress, found
    conditions = [f"in {str(stress.dtype).removeprefix('torch.')}"]
    if stress.shift:
        conditions.append(f"on values near {stress.shift}")
    if layout is not CONTIGUOUS:
        conditions.append(layout.words)
    if trial.resizing.dims:
        conditions.append(f"resized to {trial.resizing.words.replace('n', str(trial.length))}")
    off = f"is off by {error:.3g}" if math.isfinite(error) else "gives infinity or NaN"
    allowed = max(stress.margin * bound, stress.share * size)
    check = (
        f"error = torch.as_tensor(low[{position}] - exact[{position}]).to_dense().abs().max()\n"
        f'assert error <= {allowed:.3g}, f"off by {{error:.3g}} against float64"'
    )
    exact, low = _experiment(call, torch.float64), _experiment(call, stress.dtype, layout)
    cause = stress.cause(long=_needs_length(trial, call, layout))
    return Wrong(
        f"{cause} in the gradient" if call.backward else cause,
        f"{off} {', '.join(conditions)}. The right values reach {size:.3g}, and rounding the "
        f"inputs would explain an error of only {bound:.2g}",
        script(exact=exact, low=low, check=check),
    )


def _excess(trial: _Trial, call: Call, layout: Layout, exact: Sequence[Any]) -> _Excess | None:
    """The first result that is too far from float64's."""
    example = trial.resizing.call if call.backward else trial.resizing.call.forward
    results = _results(call, trial.stress.dtype, layout)
    for position, (low, high) in enumerate(zip(results, exact, strict=False)):
        if not (is_inexact(low) and isinstance(high, Tensor) and low.numel()):
            continue
        limits, size = torch.finfo(trial.stress.dtype), float(widened(high).abs().max())
        unit = _units(example).get(position, 1)
        # A result that the dtype cannot hold says nothing, and nor does one that is zero.
        if low.shape != high.shape or not max(1e-6 * unit, limits.tiny) < size < min(
            limits.max / 2, _HUGE
        ):
            continue
        error = distance(low, high)
        if error <= max(trial.stress.share * size, unit * _NEGLIGIBLE[bool(trial.stress.shift)]):
            continue
        if not widened(high).real.frac().any():
            continue  # whole numbers, such as a mask, jump where a value meets a threshold
        if distance(widened(low).abs(), widened(high).abs()) < error / 10:
            continue  # only signs differ, as those of eigenvectors may
        roundoff = max(limits.eps, torch.finfo(low.dtype).eps) / 2
        bound = roundoff * size
        for nearby in nearby_results(_experiment(call, torch.float64), roundoff):
            bound = max(bound, distance(as_tensor(nearby[position]), high) if nearby else math.inf)
            # Only a problem with no digits left at all explains a NaN.
            if min(error / trial.stress.margin, size / 4 if error < math.inf else size) <= bound:
                break
        else:
            return _Excess(position, error, bound, size)
    return None


def _experiments(example: Call, dim: Dim | None, stress: _Stress) -> list[Experiment]:
    """In the probe's order, or a refusal of the low dtype would hide a crash in float64."""
    call = _trial(example, dim, stress).rounded()
    dtypes = (torch.float64, stress.dtype)
    return [_experiment(call, dtype, layout) for layout in _layouts(call) for dtype in dtypes]
