"""Find cosines of angles that are multiples of frequencies which a module's cast has rounded."""

from __future__ import annotations

import math
import weakref
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from bugbook.auditing.hits import Line
    from bugbook.auditing.watch import Watch

HARMFUL = 0.02  # radians: several times the error of a cosine that is merely stored in bfloat16
SIZES = range(4, 513)  # of a table of frequencies
TABLES_KEPT = 16


class Table(NamedTuple):
    name: str
    owner: weakref.ref[nn.Module]
    exact: Tensor
    rounded: Tensor
    line: Line
    calls: Counter[int]  # of cos since the cast, by the order of their size


def install(watch: Watch) -> None:
    before: weakref.WeakKeyDictionary[nn.Module, dict[str, Tensor]] = weakref.WeakKeyDictionary()
    tables: dict[object, Table] = {}
    reported: set[Line] = set()

    @watch.before(nn.Module, "_apply")
    def converting(module: Any, *args: object, **kwargs: object) -> None:
        if found := {name: b for name, b in module._buffers.items() if _may_be_frequencies(b)}:
            before[module] = found

    @watch.after(nn.Module, "_apply")
    def converted(result: object, module: Any, *args: object, **kwargs: object) -> None:
        for name, old in (before.pop(module, {}) if before else {}).items():
            new = module._buffers[name]
            if new.dtype not in (torch.bfloat16, torch.float16) or new.is_meta:
                continue
            exact = old.detach().flatten().cpu()
            rounded = exact.to(new.dtype)
            if exact[-1] >= 0 and (exact.diff() <= 0).all() and (rounded != exact).any():
                line, name = watch.line(), f"{type(module).__name__}.{name}"
                key = (line, name, new.dtype, *exact.tolist())  # the layers may have equal tables
                tables[key] = Table(name, weakref.ref(module), exact, rounded, line, Counter())
                if len(tables) > TABLES_KEPT:
                    del tables[next(iter(tables))]

    @watch.operator(torch.ops.aten.cos.default, torch.ops.aten.polar.default)
    def cos(result: Tensor, *args: Tensor) -> None:
        if not tables or not (angles := args[-1]).is_floating_point():
            return
        order = angles.numel().bit_length()
        for key, table in list(tables.items()):
            table.calls[order] += 1
            if table.line in reported:
                del tables[key]
            elif table.calls[order] < 8 or table.calls[order].bit_count() == 1:
                # Reading values waits for a GPU, so it is done ever more rarely.
                watch.suspect(partial(confirm, key, angles), at=table.line)

    def confirm(key: object, angles: Tensor) -> str | None:
        if _is_restored(table := tables[key]):
            del tables[key]
            return None
        if seen := _harm(table, angles):
            reported.add(table.line)
        return seen


def _may_be_frequencies(buffer: Tensor | None) -> bool:
    return (
        type(buffer) is Tensor
        and buffer.dtype in (torch.float32, torch.float64)
        and buffer.numel() in SIZES
        and buffer.numel() in buffer.shape
        and not buffer.is_meta
    )


def _is_restored(table: Table) -> bool:
    buffer = getattr(table.owner(), "_buffers", {}).get(table.name.rpartition(".")[2])
    if buffer is None or buffer.is_meta:
        return False
    return torch.equal(buffer.flatten().cpu().double(), table.exact.double())


def _harm(table: Table, angles: Tensor) -> str | None:
    """The largest angle gives the position. Its neighbours must be the other frequencies'."""
    count, rounded = len(table.exact), table.rounded.double()
    if max(angles.shape, default=0) < count or not angles.numel():
        return None
    place, index = int(angles.abs().argmax()), list[Any]()
    for size in reversed(angles.shape):
        place, within = divmod(place, size)
        index.insert(0, within)
    position = abs(angles[tuple(index)].item() / rounded[0].item())
    error = position * (rounded - table.exact).abs().max().item()
    if not HARMFUL <= error < math.inf:
        return None
    tolerance = max(2 * torch.finfo(angles.dtype).eps, 1e-6)
    for dim, size in enumerate(angles.shape):
        if count <= size <= 8 * count:
            row = angles[(*index[:dim], slice(None), *index[dim + 1 :])].cpu().double().abs()
            if torch.isclose(row, position * rounded[:, None], tolerance, 1e-7).any(1).all():
                return (
                    f"this cast rounded {table.name} to {table.rounded.dtype}, so an angle at "
                    f"position {position:,.0f} was off by {error:.2g} radians"
                )
    return None
