"""Give a call's dims another length. Which dims must match is learnt by trying the operator."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice, product
from typing import Any

import torch

from bugbook.hunt.cases.calls import Call, Slot
from bugbook.hunt.cases.case import DoesNotApply
from bugbook.hunt.cases.errors import is_operators
from bugbook.hunt.cases.guards import may_replace_values, runs, screening
from bugbook.hunt.cases.literals import Spelled, tensor_literal

Dim = tuple[int, int]  # a tensor's index, and one of its dims
TRIAL_LENGTH = 12  # lengths are this times a power of two, so that groups and heads divide them
_POSITIVE = "torch.rand({}) / 2 + 0.25"  # in nearly every domain, and their sums do not cancel
_MOST_GUESSES = 6


@dataclass(frozen=True)
class Resizing:
    """The call with these dims at a length `n`."""

    call: Call
    dims: frozenset[Dim] = frozenset()
    in_shapes: frozenset[int] = frozenset()  # the sizes that change in arguments such as a shape
    count: Slot | None = None  # an integer argument that is `n` too

    @property
    def tensors(self) -> list[int]:
        return sorted({index for index, _ in self.dims})

    @property
    def words(self) -> str:
        name = self.count if isinstance(self.count, str) else f"argument {(self.count or 0) + 1}"
        count = [] if self.count is None else [f"{name} = n"]
        return ", ".join([*map(self._shape, self.tensors), *count])

    def _shape(self, index: int) -> str:
        sizes = enumerate(self.call.tensors[index].shape)
        return f"[{', '.join('n' if (index, d) in self.dims else str(s) for d, s in sizes)}]"

    def _source(self, index: int, draws: Mapping[int, str]) -> str:
        """An expression in `n`. Floats are drawn anew, and other values repeat."""
        tensor = self.call.tensors[index]
        if may_replace_values(self.call, index):
            dtype = "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"
            source = draws.get(index, _POSITIVE).format(self._shape(index) + dtype)
        else:
            source = tensor_literal(tensor.contiguous(), "cpu", exact=True)
            for dim in sorted(dim for its, dim in self.dims if its == index):
                source += f".index_select({dim}, torch.arange(n) % {tensor.size(dim)})"
        return source

    def at(self, n: int, draws: Mapping[int, str] = {}) -> Call:
        """The call at this length. `draws` says how to draw some floats, with {} for the shape."""
        indexes = sorted({*self.tensors, *draws})
        return self._with_length(n).drawn({index: self._source(index, draws) for index in indexes})

    def _with_length(self, n: int) -> Call:
        """With the arguments changed, but not yet the tensors."""
        call, length = replace(self.call, n=n), Spelled("n", n)
        for slot, value in self.call.arguments:
            if slot == self.count:
                call = call.with_argument(slot, length)
            elif _is_shape(value) and self.in_shapes & set(value):
                shape = tuple(length if size in self.in_shapes else size for size in value)
                call = call.with_argument(slot, shape)
        return call

    def pieces(self, call: Call, n: int) -> Iterator[Call]:
        """Short calls, cut from one that `at(n)` gave."""
        for start in range(0, n, TRIAL_LENGTH):
            tensors = list(call.tensors)
            for index, dim in self.dims:
                tensors[index] = tensors[index].narrow(dim, start, TRIAL_LENGTH).contiguous()
            yield self._with_length(TRIAL_LENGTH).with_tensors(tensors)


def _is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(type(item) is int for item in value)


def dims_of(call: Call) -> list[Dim]:
    """The dims that may change: not those of size 1, which may broadcast, nor a weight's."""
    shapes = (call.tensors[index].shape for index in call.operands)
    if any(t.numel() == 0 or (t.is_floating_point() and t.itemsize == 1) for t in call.tensors):
        return []
    return [(t, d) for t, shape in enumerate(shapes) for d, size in enumerate(shape) if size > 1]


def resizing_from(call: Call, dim: Dim) -> Resizing:
    """The dims that change with `dim`, unless an earlier dim has led to the same ones."""
    found = [_linked(call.forward, other) for other in dims_of(call) if other <= dim]
    if not found[-1] or found[-1] in found[:-1]:
        raise DoesNotApply("it takes its tensors at no other size")
    return Resizing(call, found[-1].dims, found[-1].in_shapes)


def is_resizable(call: Call) -> bool:
    return any(_linked(call.forward, dim) for dim in dims_of(call))


def resizing_all(call: Call) -> Resizing:
    """As many dims as can change at once."""
    whole = Resizing(call.forward)
    for found in dict.fromkeys(filter(None, (_linked(whole.call, dim) for dim in dims_of(call)))):
        wider = Resizing(whole.call, whole.dims | found.dims, whole.in_shapes | found.in_shapes)
        small = all(sum(index == its for its, _ in wider.dims) <= 4 for index in wider.tensors)
        whole = wider if small and _works(wider) else whole
    if not whole.dims:
        raise DoesNotApply("it takes its tensors at no other size")
    return Resizing(call, whole.dims, whole.in_shapes)


def resizing_count(call: Call, slot: Slot, with_dims: bool) -> Resizing:
    """Change an integer argument, alone or with as many dims as can change."""
    resizing = replace(resizing_all(call) if with_dims else Resizing(call), count=slot)
    if not _works(replace(resizing, call=call.forward)):
        raise DoesNotApply("it takes no other value for an integer")
    return resizing


@lru_cache(maxsize=256)
def _linked(call: Call, dim: Dim) -> Resizing | None:
    return next(filter(_works, dict.fromkeys(_guesses(call, dim))), None)


def _guesses(call: Call, dim: Dim) -> Iterator[Resizing]:
    """Sets of dims that may have to match, largest first, since an operator may not check that."""
    shapes = [tensor.shape for tensor in call.tensors]
    index, position = dim
    size = shapes[index][position]
    alike = [(t, d) for t, d in dims_of(call) if shapes[t][d] == size]
    from_end = {(t, d) for t, d in alike if d - len(shapes[t]) == position - len(shapes[index])}
    from_start = {(t, d) for t, d in alike if d == position}
    others = ([(t, d) for t, d in alike if t == its] for its in call.operands if its != index)
    one_each = ({dim, *picks} for picks in islice(product(*filter(None, others)), _MOST_GUESSES))
    square = {(t, d) for t, d in alike if t == index and d - position in (0, 1)}
    for dims in (*sorted([from_end, from_start, *one_each], key=len, reverse=True), {dim}, square):
        yield Resizing(call, frozenset(dims))
    if all(shape.count(size) <= 2 for shape in shapes):
        yield Resizing(call, frozenset(alike))
    if any(_is_shape(value) and size in value for value in (*call.args, *call.kwargs.values())):
        yield Resizing(call, frozenset(from_end), frozenset({size}))


@lru_cache(maxsize=256)
def _works(resizing: Resizing) -> bool:
    """Whether the operator takes it. A guess may be invalid, so the CPU tries it where it can."""
    if resizing.call.device != "cpu" and runs(on_host := resizing.call.on("cpu")):
        resizing = replace(resizing, call=on_host)
    sizes = {resizing.call.tensors[index].size(dim) for index, dim in resizing.dims}
    call = resizing.at(TRIAL_LENGTH * (1 + (sizes == {TRIAL_LENGTH})))
    try:
        with screening():
            call.run()
    except Exception as error:
        if not is_operators(error):
            raise
        return False
    return True
