"""Find a torch.save that writes several times the storage that its tensors use."""

from __future__ import annotations

import math
import threading
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, serialization

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_TIMES, _MATTERS = 3, 2**24  # the need of one file, and the bytes that one line has wasted


def install(watch: Watch) -> None:
    mine = threading.local()
    totals: dict[object, Counter[str]] = defaultdict(Counter)

    @watch.before(serialization, "_save")
    @watch.before(serialization, "_legacy_save")
    def saving(*args: Any, **kwargs: Any) -> None:
        mine.views, mine.written = defaultdict(list), defaultdict(list)  # sizes, by storage

    @watch.after(Tensor, "_reduce_ex_internal")
    def pickled(result: Any, x: Tensor, proto: int) -> None:
        if vars(mine) and type(x) is Tensor and x.layout is torch.strided and not x.is_nested:
            sizes = (n for n, stride in zip(x.shape, x.stride(), strict=True) if stride)
            if x.is_cpu or x.is_cuda:
                mine.views[x.untyped_storage()._cdata].append(math.prod(sizes) * x.element_size())

    @watch.after(serialization, "location_tag")  # asked each time that the file names a storage
    def written(tag: str, storage: Any) -> None:
        if vars(mine) and tag != "meta":
            mine.written[storage._cdata].append(storage.nbytes())

    @watch.after(serialization, "_save")
    @watch.after(serialization, "_legacy_save")
    def saved(*args: Any, **kwargs: Any) -> None:
        size = used = 0
        for storage, mentions in getattr(mine, "written", {}).items():
            views = mine.views[storage]
            size += mentions[0]
            # Whatever else names the storage may need all of it.
            used += min(sum(views), mentions[0]) if len(views) >= len(mentions) else mentions[0]
        vars(mine).clear()
        if size > _TIMES * used:
            total = totals[watch.line()]
            total.update(size=size, used=used, files=1)
            if total["size"] - total["used"] >= _MATTERS:
                watch.suspect(lambda: _waste(**total))


def _waste(size: int, used: int, files: int) -> str:
    need = f"{used / 2**20:,.0f}" if used >= 10 * 2**20 else f"{used / 2**20:.2g}"
    seen = f"{size / 2**20:,.0f} MiB of storage was written for {need} MiB of tensors"
    return seen if files == 1 else f"{seen}, in {files:,} files"
