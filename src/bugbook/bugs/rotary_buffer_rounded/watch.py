"""Find cosines of angles that are multiples of frequencies which a module's cast has rounded."""

from __future__ import annotations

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
    exact: Tensor
    rounded: Tensor
    line: Line
    calls: Counter[int]  # of cos since the cast, by the order of their size


def install(watch: Watch) -> None:
    before: weakref.WeakKeyDictionary[nn.Module, dict[str, Tensor]] = weakref.WeakKeyDictionary()
    tables: dict[object, Table] = {}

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
                name = f"{type(module).__name__}.{name}"
                key = (name, new.dtype, *exact.tolist())  # each layer may have the same table
                tables.pop(key, None)
                tables[key] = Table(name, exact, rounded, watch.line(), Counter())
                if len(tables) > TABLES_KEPT:
                    del tables[next(iter(tables))]

    @watch.operator(torch.ops.aten.cos.default, torch.ops.aten.polar.default)
    def cos(result: Tensor, *args: Tensor) -> None:
        if not tables or not (angles := args[-1]).is_floating_point():
            return
        order = angles.numel().bit_length()
        for key, table in list(tables.items()):
            table.calls[order] += 1
            # Reading values waits for a GPU, so it is done ever more rarely.
            if table.calls[order] < 8 or table.calls[order].bit_count() == 1:
                watch.suspect(partial(confirm, key, angles), at=table.line)

    def confirm(key: object, angles: Tensor) -> str | None:
        if seen := _harm(tables[key], angles):
            del tables[key]
        return seen


def _may_be_frequencies(buffer: Tensor | None) -> bool:
    return (
        type(buffer) is Tensor
        and buffer.dtype in (torch.float32, torch.float64)
        and buffer.numel() in SIZES
        and buffer.numel() in buffer.shape
        and not buffer.is_meta
    )


def _harm(table: Table, angles: Tensor) -> str | None:
    """The largest angle gives the position. Its neighbours must be the other frequencies'."""
    count, rounded = len(table.exact), table.rounded.double()
    if max(angles.shape, default=0) < count or not angles.numel():
        return None
    place, index = int(angles.abs().argmax()), []
    for size in reversed(angles.shape):
        place, within = divmod(place, size)
        index.insert(0, within)
    position = abs(angles[tuple(index)].item() / rounded[0].item())
    error = position * (rounded - table.exact).abs().max().item()
    if not error >= HARMFUL:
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
