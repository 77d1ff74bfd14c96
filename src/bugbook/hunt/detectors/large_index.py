"""An input past 2^31 bytes or elements gives what the same work gives in pieces.

How the pieces' results combine is learnt from the operator itself, on a small input.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bugbook.core.host import MIB
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import (
    CannotRun,
    Case,
    DoesNotApply,
    Wrong,
    require_example,
    runs,
    screening,
)
from bugbook.hunt.cases.comparing import (
    OTHER_ARITHMETIC,
    OTHER_ORDER,
    Difference,
    difference,
)
from bugbook.hunt.cases.errors import is_device_fault
from bugbook.hunt.cases.evaluation import require_not_random
from bugbook.hunt.cases.literals import tensor_literal

TRAITS = {"large": True, "examples": 2}
LIMIT = 2**31
PIECES = 16
_PERIOD = 101  # a prime: an offset that wraps at a power of two lands on another value
_REDUCTIONS = ("sum", "mean", "amax", "amin")

Rule = int | str  # the dim along which results join, or the reduction that combines them


@dataclass(frozen=True)
class _Growth:
    """The first tensor grows along `dim`, and so do the `others` that have the same size there."""

    call: Call
    dim: int
    grown: tuple[int, ...]
    in_elements: bool  # or else in bytes
    sparse: bool = False  # zeros, but for the end of each piece

    def period_source(self, index: int) -> str:
        """Source for `_PERIOD` slices. Floats are positive, so that sums do not cancel."""
        tensor = self.call.tensors[index]
        shape = [_PERIOD if d == self.dim else n for d, n in enumerate(tensor.shape)]
        if tensor.is_floating_point() or tensor.is_complex():
            return f"(torch.rand({shape}, dtype={tensor.dtype}) / 2 + 0.25)"
        picks = f"torch.randint({tensor.size(self.dim)}, ({_PERIOD},))"
        return f"{tensor_literal(tensor, 'cpu')}.index_select({self.dim}, {picks})"

    def input_lines(self, length: int, device: str) -> list[str]:
        lines = ["torch.manual_seed(0)", *self.call.on(device).input_lines()]
        if self.sparse:
            return [*lines, "import mmap", *self._sparse_lines(length)]
        for index in self.grown:
            times = [1] * self.call.tensors[index].ndim
            times[self.dim] = -(-length // _PERIOD)
            moved = "" if device == "cpu" else f'.to("{device}")'
            source = f"{self.period_source(index)}{moved}.repeat({times})"
            lines[1 + index] = f"arg{index} = {source}.narrow({self.dim}, 0, {length}).contiguous()"
        return lines

    def _sparse_lines(self, length: int) -> Iterator[str]:
        """Pages that are only read take no memory. The values are scaled to keep their mean."""
        for index in self.grown:
            tensor = self.call.tensors[index]
            shape = [length if d == self.dim else n for d, n in enumerate(tensor.shape)]
            pages = f"mmap.mmap(-1, {math.prod(shape) * tensor.itemsize}, mmap.MAP_PRIVATE)"
            values = f"{self.period_source(index)}.select({self.dim}, 0) * {length // PIECES}"
            yield f"arg{index} = torch.frombuffer({pages}, dtype={tensor.dtype}).view({shape})"
            yield f"for piece in arg{index}.chunk({PIECES}, {self.dim}):"
            yield f"    piece.select({self.dim}, -1).copy_({values})"

    def inputs(self, length: int, device: str) -> list[Tensor]:
        """Made by the script's own lines, so that the two cannot drift apart."""
        names: dict[str, Any] = {"torch": torch}
        exec("\n".join(self.input_lines(length, device)), names)
        return [names[f"arg{index}"] for index in range(len(self.call.tensors))]

    def pieces(self, inputs: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        for k in range(PIECES):
            yield [
                t.chunk(PIECES, self.dim)[k].contiguous() if i in self.grown else t
                for i, t in enumerate(inputs)
            ]

    @property
    def length(self) -> int:
        """A little past the limit, in equal pieces of whole periods."""
        first = self.call.tensors[0]
        each = first.numel() // first.size(self.dim) * (1 if self.in_elements else first.itemsize)
        step = PIECES * _PERIOD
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
                crash_script=partial(_script, growth, place),
            )


def _survives_small(growth: _Growth) -> bool:
    """Tensors that no longer fit each other crash at a small size too, and then rank as invalid."""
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
    grown = [growth.call.tensors[index] for index in growth.grown]
    wide = all(t.dtype in (torch.float32, torch.float64) for t in grown)
    if need > memory_bytes and place == "cpu" and wide and isinstance(rule, str):
        growth, need = replace(growth, sparse=True), 2 * need // PIECES
    if need > memory_bytes:
        past = "elements" if growth.in_elements else "bytes"
        budget = f"the budget of {memory_bytes // MIB} MiB"
        raise CannotRun(f"an input past 2^31 {past} needs more memory than {budget}")
    if place != "cpu" and screened:  # a GPU gets only what the CPU took
        with screening():
            growth.call.apply(growth.inputs(growth.length, "cpu"))
    if found := _disagreement(growth, growth.length, place, rule):
        raise Wrong(
            "a large input disagrees with its pieces",
            f"gives {found.words}, which the same work gives in {PIECES} pieces",
            _script(growth, place, rule, found),
        )


def _learn(growth: _Growth, device: str) -> tuple[_Growth, Rule, int]:
    """Which tensors grow, the rule that holds at two small sizes, and the bytes needed in full."""
    small, larger = 2 * PIECES, 7 * PIECES
    for tried in dict.fromkeys([growth, replace(growth, grown=(0,))]):
        try:
            inputs = tried.inputs(larger, device)
            outputs = [t for t in tried.call.on(device).returned(inputs) if isinstance(t, Tensor)]
            rules: list[Rule] = [*range(outputs[0].ndim), *_REDUCTIONS]
            for rule in rules:
                if not any(_disagreement(tried, n, device, rule) for n in (small, larger)):
                    growing = [inputs[index] for index in tried.grown]
                    growing += outputs * isinstance(rule, int)
                    scale = 1.25 * tried.length / larger  # and a few pieces
                    return tried, rule, int(scale * sum(t.nbytes for t in growing))
        except Exception as error:
            if is_device_fault(error):
                raise
    raise DoesNotApply("no simple rule combines the results of pieces into that of the whole")


def _disagreement(growth: _Growth, length: int, device: str, rule: Rule) -> Difference | None:
    def first(tensors: list[Tensor]) -> Tensor:
        """A second output is often indices, which pieces count anew."""
        return next(out for out in call.returned(tensors) if isinstance(out, Tensor))

    call, inputs = growth.call.on(device), growth.inputs(length, device)
    results = map(first, growth.pieces(inputs))
    if isinstance(rule, str):
        stacked = torch.stack(list(results))
        wide = stacked.double() if rule == "mean" and not stacked.is_complex() else stacked
        whole = first(inputs)
        # A sum of half a billion floats loses some digits.
        share = OTHER_ARITHMETIC if length > _PERIOD * PIECES else OTHER_ORDER
        return difference([whole], [getattr(wide, rule)(0).to(whole.dtype)], share)
    parts = first(inputs).chunk(PIECES, rule)
    if len(parts) != PIECES:
        return Difference("too few results", 0, (0, 0))
    found = (difference([a], [b], OTHER_ARITHMETIC) for a, b in zip(parts, results, strict=True))
    return next(filter(None, found), None)


def _script(growth: _Growth, device: str, rule: Rule = 0, found: Difference | None = None) -> str:
    call = growth.call.on(device)
    lines = growth.input_lines(growth.length, device)
    if found is None:
        return call.script([*lines, call.source()])
    names = [
        f"arg{i}.chunk({PIECES}, {growth.dim})[k].contiguous()" if i in growth.grown else f"arg{i}"
        for i in range(len(call.tensors))
    ]
    whole, piece = (
        f"next(filter(torch.is_tensor, {call.results_source(its, held=False)}))"
        for its in (None, names)
    )
    lines += [f"whole = {whole}", f"pieces = ({piece} for k in range({PIECES}))"]
    if isinstance(rule, str):
        wide = ".double()" if rule == "mean" else ""
        lines += [f"expected = torch.stack(list(pieces)){wide}.{rule}(0).to(whole.dtype)"]
        return call.script([*lines, found.check_line("[whole]", "[expected]")])
    lines += [f"for part, piece in zip(whole.chunk({PIECES}, {rule}), pieces):"]
    return call.script([*lines, f"    {found.check_line('[part]', '[piece]')}"])
