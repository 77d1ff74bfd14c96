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

from bugbook.hunt.cases import evaluation as ev
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun, Case, DoesNotApply, Wrong, runs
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
from bugbook.hunt.cases.layouts import CHANNELS_LAST, CONTIGUOUS, TRANSPOSED, Layout
from bugbook.hunt.cases.literals import Name
from bugbook.hunt.cases.resizing import (
    TRIAL_LENGTH,
    Dim,
    Resizing,
    Work,
    dims_of,
    is_resizable,
    resizing_from,
    work_of,
)

TRAITS = {"examples": 4}
# As an error for plain and for shifted inputs, in the unit of the example's own result.
_NEGLIGIBLE = {False: 1e-3, True: 1e-2}
_HUGE = 1e12  # results past this come from input that no formula was meant for
_MOST_PIECES = 64
_MOST_SECONDS = 3  # for one run
_SHORT = 48  # a length that is not to blame


class _Stress(NamedTuple):
    dtype: torch.dtype
    length: int
    shift: int  # the mean of the inputs, whose deviation is then 1
    margin: int  # by which an error must pass the bound
    share: float  # of the result's size, which it must pass too
    most_work: Work = Work(allocated=2**20, steps=5000)

    def cause(self, long: bool) -> str:
        if self.dtype == torch.float16:
            return "in float16, an intermediate result overflows"
        inputs = f"{'long ' if long else ''}inputs{' far from zero' if self.shift else ''}"
        return f"in {str(self.dtype).removeprefix('torch.')}, {inputs} lose their digits"


# A large total rounds each term to a multiple of a power of two, so this mean is odd.
_LONG = _Stress(torch.float32, 49152, 4093, 500, 0.1, Work(allocated=2**24, steps=5000))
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
                yield ev.case(example, place, _probe, _crash_script, dim, stress)


@dataclass(frozen=True)
class _Trial:
    resizing: Resizing
    stress: _Stress
    length: int
    wanted: tuple[int, ...]

    @property
    def draws(self) -> dict[int, str]:
        """In float16 only the first is shifted, since any product of two such would overflow."""
        call, shift = self.resizing.call, self.stress.shift
        shifted = [i for i in call.operands if shift and ev.is_free(call, i)]
        shifted = shifted[:1] if self.stress.dtype == torch.float16 else shifted
        return dict.fromkeys(shifted, f"torch.randn({{}}) + {shift}")

    def rounded(self) -> Call:
        call = self.resizing.at(self.length, self.draws)
        return call.with_backward(False).with_dtype(self.stress.dtype)

    def results(
        self,
        call: Call,
        dtype: torch.dtype,
        layout: Layout = CONTIGUOUS,
        jitter: ev.Change = lambda x: x,
    ) -> list[Any]:
        inputs = [jitter(t.to(dtype)) if t.is_floating_point() else t for t in call.inputs()]
        for index in _laid_out(call):
            inputs[index] = ev.as_function(layout.source)(inputs[index])
        if self.wanted:
            return values(ev.gradients(call, inputs, self.wanted, jitter))
        return list(map(as_tensor, values(call.apply(inputs))))


def _layouts(call: Call) -> list[Layout]:
    others = [layout for layout in (*CHANNELS_LAST, TRANSPOSED) if layout.fits(call.tensors[0])]
    return [CONTIGUOUS, *others[:1]]


def _laid_out(call: Call) -> list[int]:
    """Those of the first tensor's shape, since a mix of layouts is for `strides` to try."""
    return [i for i, tensor in enumerate(call.tensors) if tensor.shape == call.tensors[0].shape]


@lru_cache(maxsize=64)
def _trial_work(resizing: Resizing) -> list[Work]:
    """Of its float64 run, which may grow faster than its input, at two lengths."""

    def run(call: Call) -> None:
        for result in ev.attempt(partial(call.returned, call.inputs())) or ():
            if isinstance(result, Tensor):
                result.clone()  # a view may be far larger than its memory

    calls = (resizing.at(n).with_dtype(torch.float64) for n in (TRIAL_LENGTH, 2 * TRIAL_LENGTH))
    return [work_of(partial(run, call)) for call in calls]


def _longest(resizing: Resizing, most_work: Work) -> int:
    doublings = (
        math.log2(most / more) / math.ceil(math.log2(more / less) - 0.1)
        for less, more, most in zip(*_trial_work(resizing), most_work, strict=True)
        if more > 1.1 * less > 0
    )
    return 2 * TRIAL_LENGTH << max(0, int(min(doublings, default=4)))


def _trial(dim: Dim | None, stress: _Stress, call: Call) -> _Trial:
    if dim is None:
        if is_resizable(call):
            raise DoesNotApply("it is tried at larger sizes instead")
        return _Trial(Resizing(call), stress, 0, ev.wanted_in(call))
    resizing = resizing_from(call, dim)
    longest = _longest(resizing_from(ev.forward(call), dim), stress.most_work)
    return _Trial(resizing, stress, min(stress.length, longest), ev.wanted_in(call))


@lru_cache(maxsize=8)
def _runs_in_double(call: Call) -> bool:
    return runs(call.with_dtype(torch.float64))


@lru_cache(maxsize=8)
def _gives_floats(call: Call) -> bool:
    """By returning them, or by writing to an argument."""
    inputs = call.inputs()
    returned = map(as_tensor, call.returned(inputs))
    written = (new for old, new in zip(call.tensors, inputs, strict=True) if is_written(old, new))
    return call.simple != {True} or any(map(is_inexact, (*returned, *written)))


@lru_cache(maxsize=8)
def _units(example: Call, wanted: tuple[int, ...]) -> dict[int, float]:
    trial = _Trial(Resizing(example), _STRESSES[0], 0, wanted)
    return dict(enumerate(map(unit_of, trial.results(ev.forward(example), torch.float64))))


def _mixes_rows(trial: _Trial) -> bool:
    """Whether the two halves of an input give something else than the two ends of its results."""
    call = trial.rounded()
    head, tail = (
        trial.results(its, torch.float64) for its in trial.resizing.pieces(call, trial.length)
    )
    for whole, first, last in zip(trial.results(call, torch.float64), head, tail, strict=False):
        if is_inexact(whole) and whole.ndim == first.ndim == last.ndim:
            ends = (
                whole[tuple(slice(n) for n in first.shape)],
                whole[tuple(slice(-n, None) for n in last.shape)],
            )
            if difference(ends, (first, last), 1e-9):
                return True
    return False


def _is_quick(trial: _Trial, shorter: int) -> bool:
    """Judged from a shorter run, as if its time were quadratic. Memory does not show that."""
    call = replace(trial, length=max(trial.length // shorter, TRIAL_LENGTH)).rounded()
    began = time.process_time()
    call.run()
    return (time.process_time() - began) * shorter**2 < _MOST_SECONDS


def _needs_length(trial: _Trial, call: Call, layout: Layout) -> bool:
    """A long input also has more rows, and one of those may fail alone."""

    def fails(piece: Call) -> object:
        return _excess(trial, piece, layout, trial.results(piece, torch.float64))

    pieces = islice(trial.resizing.pieces(call, trial.length), _MOST_PIECES)
    return trial.length > _SHORT and not any(ev.attempt(partial(fails, piece)) for piece in pieces)


def _probe(dim: Dim | None, stress: _Stress, example: Call) -> None:
    ev.require_not_random(example)
    if not _runs_in_double(ev.forward(example)):
        raise CannotRun("it does not run in float64, which gives the reference")
    if not _gives_floats(ev.forward(example)):
        raise DoesNotApply("it returns no floating-point tensor")
    trial = _trial(dim, stress, example)
    if stress is _LONG:
        if not (dim and _mixes_rows(replace(trial, length=2 * TRIAL_LENGTH))):
            raise DoesNotApply("no total runs along this dim")
        if not any(_is_quick(trial, shorter) for shorter in (16, 4)):
            raise CannotRun("a long input would take too long")
    call = trial.rounded()
    exact = trial.results(call, torch.float64)
    for layout in _layouts(call):
        if not (found := _excess(trial, call, layout, exact)):
            continue
        if difference(trial.results(call, torch.float64, layout), exact, OTHER_ORDER):
            raise DoesNotApply("its float64 result depends on the layout too")
        plain = replace(trial, wanted=())
        if trial.wanted and _excess(plain, call, layout, plain.results(call, torch.float64)):
            raise DoesNotApply("the forward pass is inaccurate already")
        position, error, bound, size = found
        conditions = [
            f"in {str(stress.dtype).removeprefix('torch.')}",
            *[f"on values near {stress.shift}"] * bool(stress.shift),
            *[layout.words] * (layout is not CONTIGUOUS),
            *[f"resized to {trial.resizing.words.replace('n', str(trial.length))}"] * bool(dim),
        ]
        off = f"is off by {error:.3g}" if math.isfinite(error) else "gives infinity or NaN"
        allowed = max(stress.margin * bound, stress.share * size)
        lines = [
            f"error = (run({stress.dtype}) - run(torch.float64)).to_dense().abs().max()",
            f'assert error <= {allowed:.3g}, f"off by {{error:.3g}} against float64"',
        ]
        cause = stress.cause(long=_needs_length(trial, call, layout))
        raise Wrong(
            f"{cause} in the gradient" if trial.wanted else cause,
            f"{off} {', '.join(conditions)}. The right values reach {size:.3g}, and rounding the "
            f"inputs would explain an error of only {bound:.2g}",
            _script(trial, layout, position, lines),
        )


def _excess(
    trial: _Trial, call: Call, layout: Layout, exact: Sequence[Any]
) -> tuple[int, float, float, float] | None:
    """The position of a result that is too far off, its error, its bound and its size."""
    results = trial.results(call, trial.stress.dtype, layout)
    for position, (low, high) in enumerate(zip(results, exact, strict=False)):
        if not (is_inexact(low) and isinstance(high, Tensor) and low.numel()):
            continue
        limits, size = torch.finfo(trial.stress.dtype), float(widened(high).abs().max())
        unit = _units(trial.resizing.call, trial.wanted).get(position, 1)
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
        for jitter in ev.jitters(roundoff):
            nearby = ev.attempt(partial(trial.results, call, torch.float64, jitter=jitter))
            bound = max(bound, distance(nearby[position], high) if nearby else math.inf)
            # Only a problem with no digits left at all explains a NaN.
            if min(error / trial.stress.margin, size / 4 if error < math.inf else size) <= bound:
                break
        else:
            return position, error, bound, size
    return None


def _script(trial: _Trial, layout: Layout, position: int | None, ending: list[str]) -> str:
    resizing, low = trial.resizing, trial.stress.dtype
    call = resizing.with_shapes(Name("n"))
    lines = resizing.input_lines(trial.draws)
    floats = ", ".join(f"arg{i}" for i, t in enumerate(call.tensors) if t.is_floating_point())
    if "," in floats:
        lines.append(f"{floats} = (t.to({low}).to(dtype) for t in ({floats}))")
    else:
        lines.append(f"{floats} = {floats}.to({low}).to(dtype)")
    if layout is not CONTIGUOUS:
        method = layout.source.removeprefix("x")
        lines += [f"arg{index} = arg{index}{method}" for index in _laid_out(trial.rounded())]
    *steps, result = ev.pass_lines(call, trial.wanted)
    if position is not None:
        result = f"torch.as_tensor({result}[{position}])"
    lines += ["torch.manual_seed(0)"] * bool(trial.wanted)
    length = f", n={trial.length}" * bool(resizing.dims)
    return call.script(
        [
            *ev.define(f"def run(dtype{length}):", [*lines, *steps, result]),
            "",
            *ending,
        ]
    )


def _crash_script(dim: Dim | None, stress: _Stress, call: Call) -> str:
    """In the probe's order, or a refusal of the low dtype would hide a crash in float64."""
    trial, lines = _trial(dim, stress, call), ["run(torch.float64)", f"run({stress.dtype})"]
    return "\n\n".join(_script(trial, layout, None, lines) for layout in _layouts(call))
