"""Give a call's dims another length. Which dims must match is learnt by trying the operator."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice, product
from typing import Any, NamedTuple

import torch

from bugbook.hunt.cases.calls import Call, Slot
from bugbook.hunt.cases.case import DoesNotApply, runs, screening
from bugbook.hunt.cases.errors import is_operators
from bugbook.hunt.cases.evaluation import arguments_of, as_function, forward, is_free
from bugbook.hunt.cases.literals import Name, tensor_literal
from bugbook.measure.operators import profiled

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
        if is_free(self.call, index):
            dtype = "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"
            source = draws.get(index, _POSITIVE).format(self._shape(index) + dtype)
        else:
            source = tensor_literal(tensor.contiguous(), "cpu", exact=True)
            for dim in sorted(dim for its, dim in self.dims if its == index):
                source += f".index_select({dim}, torch.arange(n) % {tensor.size(dim)})"
        return source

    def at(self, n: int, draws: Mapping[int, str] = {}) -> Call:
        """`draws` says how to draw some tensors' floats, with {} for the shape."""
        torch.default_generator.manual_seed(0)
        tensors = list(self.call.tensors)
        for index in sorted({*self.tensors, *draws}):
            tensors[index] = as_function(self._source(index, draws), "n")(n)
        return self.with_shapes(n).with_tensors(tensors)

    def with_shapes(self, n: int | Name) -> Call:
        call = self.call if self.count is None else self.call.with_argument(self.count, n)
        for slot, value in arguments_of(call):
            if _is_shape(value) and self.in_shapes & set(value):
                call = call.with_argument(
                    slot, tuple(n if s in self.in_shapes else s for s in value)
                )
        return call

    def pieces(self, call: Call, n: int) -> Iterator[Call]:
        """Short calls, cut from one that `at(n)` gave."""
        for start in range(0, n, TRIAL_LENGTH):
            tensors = list(call.tensors)
            for index, dim in self.dims:
                tensors[index] = tensors[index].narrow(dim, start, TRIAL_LENGTH).contiguous()
            yield forward(self.with_shapes(TRIAL_LENGTH)).with_tensors(tensors)

    def input_lines(self, draws: Mapping[int, str] = {}) -> list[str]:
        """What `at` does. The drawn tensors come first, so that they get the same values."""
        drawn, device = sorted({*self.tensors, *draws}), self.call.device
        moved = "{}" if device == "cpu" else f'({{}}).to("{device}")'
        kept = [line for i, line in enumerate(forward(self.call).input_lines()) if i not in drawn]
        lines = (f"arg{i} = {moved.format(self._source(i, draws))}" for i in drawn)
        return ["torch.manual_seed(0)", *lines, *kept]


def _is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(type(item) is int for item in value)


def dims_of(call: Call) -> list[Dim]:
    """A dim of size 1 may be there to broadcast, and a module's weights keep their sizes."""
    shapes = (call.tensors[index].shape for index in call.operands)
    if any(t.numel() == 0 or (t.is_floating_point() and t.itemsize == 1) for t in call.tensors):
        return []
    return [(t, d) for t, shape in enumerate(shapes) for d, size in enumerate(shape) if size > 1]


def resizing_from(call: Call, dim: Dim) -> Resizing:
    """The dims that change with `dim`, unless an earlier dim has led to the same ones."""
    found = [_linked(forward(call), other) for other in dims_of(call) if other <= dim]
    if not found[-1] or found[-1] in found[:-1]:
        raise DoesNotApply("it takes its tensors at no other size")
    return Resizing(call, found[-1].dims, found[-1].in_shapes)


def is_resizable(call: Call) -> bool:
    return any(_linked(forward(call), dim) for dim in dims_of(call))


def resizing_all(call: Call) -> Resizing:
    """As many dims as can change at once."""
    whole = Resizing(forward(call))
    for found in dict.fromkeys(filter(None, (_linked(whole.call, dim) for dim in dims_of(call)))):
        wider = Resizing(whole.call, whole.dims | found.dims, whole.in_shapes | found.in_shapes)
        small = all(sum(index == its for its, _ in wider.dims) <= 4 for index in wider.tensors)
        whole = wider if small and _works(wider) else whole
    if not whole.dims:
        raise DoesNotApply("it takes its tensors at no other size")
    return Resizing(call, whole.dims, whole.in_shapes)


def resizing_count(call: Call, slot: Slot, with_dims: bool) -> Resizing:
    """An integer argument changes, alone or with as many dims as can."""
    resizing = replace(resizing_all(call) if with_dims else Resizing(call), count=slot)
    if not _works(replace(resizing, call=forward(call))):
        raise DoesNotApply("it takes no other value for an integer")
    return resizing


@lru_cache(maxsize=256)
def _linked(call: Call, dim: Dim) -> Resizing | None:
    return next(filter(_works, dict.fromkeys(_guesses(call, dim))), None)


def _guesses(call: Call, dim: Dim) -> Iterator[Resizing]:
    """The most tensors first, because an operator may fail to check that two sizes match."""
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
    """A guess may be invalid input, so it is tried on the CPU if the operator runs there."""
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


class Work(NamedTuple):
    allocated: int  # bytes, including those that were freed again
    steps: int  # operators called, and allocations


def work_of(action: Callable[[], object]) -> Work:
    events = profiled(action, profile_memory=True)
    return Work(sum(max(event.nbytes(), 0) for event in events), len(events))
