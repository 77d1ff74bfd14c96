"""An input past 2^31 bytes or elements gives what the same work gives in pieces.

How the pieces' results combine is learnt from the operator itself, on a small input.
"""

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from bugbook.core.host import MIB
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun, Case, DoesNotApply, Wrong
from bugbook.hunt.cases.comparing import OTHER_ARITHMETIC, OTHER_ORDER, Difference, difference
from bugbook.hunt.cases.errors import is_device_fault
from bugbook.hunt.cases.experiments import Experiment, script
from bugbook.hunt.cases.guards import require_example, require_not_random, runs, screening
from bugbook.hunt.cases.passes import Op, changed

TRAITS = {"large": True, "examples": 2}
LIMIT = 2**31
PIECES = 16
PERIOD = 101  # a prime: an offset that wraps at a power of two lands on another value
_REDUCTIONS = ("sum", "mean", "amax", "amin")

Rule = int | str  # the dim along which results join, or the reduction that combines them
Grow = Callable[[Tensor, int, int], Tensor]
Pairs = Iterator[tuple[list[Tensor], list[Tensor]]]


def one_period(x: Tensor, dim: int) -> Tensor:
    """Random slices along `dim`. Floats are positive, so that sums do not cancel."""
    if x.is_floating_point() or x.is_complex():
        return torch.rand([*x.shape[:dim], PERIOD, *x.shape[dim + 1 :]], dtype=x.dtype) / 2 + 0.25
    return x.cpu().index_select(dim, torch.randint(x.size(dim), (PERIOD,)))


def repeating(x: Tensor, dim: int, length: int) -> Tensor:
    times = [math.ceil(length / PERIOD) if d == dim else 1 for d in range(x.ndim)]
    return one_period(x, dim).to(x.device).repeat(times).narrow(dim, 0, length).contiguous()


def mostly_zeros(x: Tensor, dim: int, length: int) -> Tensor:
    """Zeros, but for the end of each piece. Pages that are only read take no memory."""
    shape = [*x.shape[:dim], length, *x.shape[dim + 1 :]]
    pages = mmap.mmap(-1, math.prod(shape) * x.itemsize, mmap.MAP_PRIVATE)
    large = torch.frombuffer(pages, dtype=x.dtype).view(shape)
    for piece in large.chunk(PIECES, dim):
        piece.select(dim, -1).copy_(one_period(x, dim).select(dim, 0) * (length // PIECES))
    return large


def first_output(op: Op, inputs: list[Tensor]) -> Tensor:
    """A second one is often indices, which each piece would count anew."""
    return next(out for out in op(*inputs) if isinstance(out, torch.Tensor))


def grown(
    inputs: list[Tensor], grow: Grow, at: Sequence[int], dim: int, length: int
) -> list[Tensor]:
    torch.manual_seed(0)
    return changed(inputs, lambda x: grow(x, dim, length), at)


def in_pieces(op: Op, large: list[Tensor], at: Sequence[int], dim: int) -> Iterator[Tensor]:
    for k in range(PIECES):
        piece = [
            x.chunk(PIECES, dim)[k].contiguous() if i in at else x for i, x in enumerate(large)
        ]
        yield first_output(op, piece)


def large_call(
    op: Op, inputs: list[Tensor], grow: Grow, at: list[int], dim: int, length: int
) -> None:
    op(*grown(inputs, grow, at, dim, length))


def joined_pieces(
    op: Op, inputs: list[Tensor], grow: Grow, at: list[int], dim: int, length: int, rule: int
) -> Pairs:
    """Each part of a large call's output, split along the dim `rule`, with that of its piece."""
    large = grown(inputs, grow, at, dim, length)
    parts = first_output(op, large).tensor_split(PIECES, rule)
    for part, piece in zip(parts, in_pieces(op, large, at, dim), strict=True):
        yield [part], [piece]


def reduced_pieces(
    op: Op, inputs: list[Tensor], grow: Grow, at: list[int], dim: int, length: int, rule: str
) -> Pairs:
    """A large call's output, with the reduction `rule` of its pieces' outputs."""
    large = grown(inputs, grow, at, dim, length)
    stacked = torch.stack(list(in_pieces(op, large, at, dim)))
    wide = stacked.double() if rule == "mean" and not stacked.is_complex() else stacked
    whole = first_output(op, large)
    yield [whole], [getattr(wide, rule)(0).to(whole.dtype)]


@dataclass(frozen=True)
class _Growth:
    """The first tensor grows along `dim`, and so do the `others` that have the same size there."""

    call: Call
    dim: int
    grown: tuple[int, ...]
    in_elements: bool  # or else in bytes
    sparse: bool = False  # zeros, but for the end of each piece

    def experiment(self, length: int, device: str, rule: Rule | None = None) -> Experiment:
        """The large call and its pieces, or without a rule the large call alone."""
        call = replace(self.call.on(device), returned_only=True)
        grow = mostly_zeros if self.sparse else repeating
        options = {"grow": grow, "at": list(self.grown), "dim": self.dim, "length": length}
        if rule is None:
            return Experiment(call, large_call, **options)
        function = reduced_pieces if isinstance(rule, str) else joined_pieces
        return Experiment(call, function, **options, rule=rule)

    @property
    def length(self) -> int:
        """A little past the limit, in equal pieces of whole periods."""
        first = self.call.tensors[0]
        each = first.numel() // first.size(self.dim) * (1 if self.in_elements else first.itemsize)
        step = PIECES * PERIOD
        return (int(1.02 * LIMIT) // (each * step) + 1) * step


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    if not call.operands or call.tensors[0].numel() == 0 or call.tensors[0].ndim == 0:
        raise DoesNotApply("its first tensor has no dimension to grow")
    first = call.tensors[0]
    for in_elements in dict.fromkeys([first.itemsize == 1, True]):
        for dim in dict.fromkeys([0, first.ndim - 1, *range(first.ndim)]):
            alike = [t.ndim == first.ndim and t.size(dim) == first.size(dim) for t in call.tensors]
            alike = [yes and index in call.operands for index, yes in enumerate(alike)]
            growth = _Growth(call, dim, tuple(i for i, yes in enumerate(alike) if yes), in_elements)
            shown = call.with_tensors(
                [
                    t.narrow(dim, 0, 1).expand(*t.shape[:dim], growth.length, *t.shape[dim + 1 :])
                    if grows
                    else t
                    for t, grows in zip(call.tensors, alike, strict=True)
                ]
            )
            yield Case(
                shown.on(place),
                partial(_probe, growth, place, memory_bytes),
                valid=partial(_survives_small, growth),
                crash_script=partial(_crash_script, growth, place),
            )


def _crash_script(growth: _Growth, place: str) -> str:
    return script(growth.experiment(growth.length, place))


def _survives_small(growth: _Growth) -> bool:
    """Try small sizes. Tensors that do not fit each other crash there too, and rank as invalid."""
    if len(growth.call.tensors) > 1:
        with suppress(DoesNotApply):
            _learn(growth, "cpu")
    return True


def _probe(growth: _Growth, place: str, memory_bytes: int) -> None:
    require_example(growth.call, growth.call.on(place))
    screened = runs(growth.call)
    device = "cpu" if screened else place
    require_not_random(growth.call.on(device))
    growth, rule, need = _learn(growth, device)
    dtypes = {growth.call.tensors[index].dtype for index in growth.grown}
    wide = dtypes <= {torch.float32, torch.float64}
    if need > memory_bytes and place == "cpu" and wide and isinstance(rule, str):
        growth, need = replace(growth, sparse=True), 2 * need // PIECES
    if need > memory_bytes:
        past = "elements" if growth.in_elements else "bytes"
        budget = f"the budget of {memory_bytes // MIB} MiB"
        raise CannotRun(f"an input past 2^31 {past} needs more memory than {budget}")
    if place != "cpu" and screened:  # a GPU gets only what the CPU took
        with screening():
            growth.experiment(growth.length, "cpu").run()
    if found := _disagreement(growth, growth.length, place, rule):
        raise Wrong(
            "a large input disagrees with its pieces",
            f"gives {found.words}, which the same work gives in {PIECES} pieces",
            script(
                pairs=growth.experiment(growth.length, place, rule),
                check=f"for actual, expected in pairs:\n    {found.assertion}",
            ),
        )


def _learn(growth: _Growth, device: str) -> tuple[_Growth, Rule, int]:
    """Which tensors grow, the rule that holds at two small sizes, and the bytes needed in full."""
    small, larger = 2 * PIECES, 7 * PIECES
    for tried in dict.fromkeys([growth, replace(growth, grown=(0,))]):
        try:
            call = tried.call.on(device)
            inputs = grown(call.inputs(), repeating, tried.grown, tried.dim, larger)
            outputs = [t for t in call.returned(inputs) if isinstance(t, Tensor)]
            rules: list[Rule] = [*range(outputs[0].ndim), *_REDUCTIONS]
            for rule in rules:
                if not any(_disagreement(tried, n, device, rule) for n in (small, larger)):
                    growing = [inputs[index] for index in tried.grown]
                    if isinstance(rule, int):
                        growing += outputs
                    scale = 1.25 * tried.length / larger  # and a few pieces
                    return tried, rule, int(scale * sum(t.nbytes for t in growing))
        except Exception as error:
            if is_device_fault(error):
                raise
    raise DoesNotApply("no simple rule combines the results of pieces into that of the whole")


def _disagreement(growth: _Growth, length: int, device: str, rule: Rule) -> Difference | None:
    # A sum of half a billion floats loses some digits.
    short_sum = isinstance(rule, str) and length <= PERIOD * PIECES
    share = OTHER_ORDER if short_sum else OTHER_ARITHMETIC
    pairs = growth.experiment(length, device, rule).run()
    found = (difference(actual, expected, share) for actual, expected in pairs)
    return next(filter(None, found), None)
