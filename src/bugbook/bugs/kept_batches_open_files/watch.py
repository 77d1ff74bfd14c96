"""Find a loop that keeps its workers' tensors, each of which holds a file open."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from torch.multiprocessing import reductions
from torch.utils.data import dataloader

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_USUAL_LIMIT = 1024
_MANY_BATCHES = 256  # more than a trainer fetches ahead to accumulate gradients


@dataclass
class _Loop:
    arrivals: dict[Any, int] = field(default_factory=dict)  # each storage, weakly, and its batch
    batches: int = 0
    due: int = 0  # the number of arrivals at which to count the living again
    seen: str | None = None


def install(watch: Watch) -> None:
    loops: dict[Any, _Loop] = {}  # by line, since each epoch may build a new loader
    lines: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # by the loader's iterator
    mine = threading.local()

    @watch.before(dataloader._MultiProcessingDataLoaderIter, "_try_get_data")
    def waiting(*args: Any, **kwargs: Any) -> None:
        mine.storages = []

    @watch.after(reductions, "rebuild_storage_fd")
    def arrived(storage: Any, *args: Any, **kwargs: Any) -> None:
        if hasattr(mine, "storages"):
            mine.storages.append(reductions.StorageWeakRef(storage))

    @watch.after(dataloader._MultiProcessingDataLoaderIter, "_try_get_data")
    def received(result: Any, iterator: Any, /, *args: Any, **kwargs: Any) -> None:
        if not (storages := vars(mine).pop("storages", None)):
            return
        if iterator._num_yielded == 0 or iterator not in lines:
            lines[iterator] = watch.line()
        loop = loops.setdefault(lines[iterator], _Loop())
        loop.batches += 1
        loop.arrivals.update(dict.fromkeys(storages, loop.batches))
        if len(loop.arrivals) >= loop.due:
            loop.arrivals = {ref: n for ref, n in loop.arrivals.items() if not ref.expired()}
            loop.due = len(loop.arrivals) * 17 // 16 + 8
            loop.seen = _kept(loop, iterator._num_workers * iterator._prefetch_factor)
        if loop.seen:
            watch.suspect(lambda: _with_forecast(loop), at=lines[iterator])


def _kept(loop: _Loop, prefetched: int) -> str | None:
    kept = [n for n in loop.arrivals.values() if n < loop.batches - prefetched]
    batches = len(set(kept))
    if batches > _MANY_BATCHES or len(kept) >= min(_limit() // 2, _USUAL_LIMIT):
        return f"tensors kept from {batches:,} earlier batches held {len(kept):,} files open"
    return None


def _with_forecast(loop: _Loop) -> str:
    rate = len(loop.arrivals) / (loop.batches - min(loop.arrivals.values()) + 1)
    left = _limit() - len(list(Path("/dev/fd").iterdir()))
    return (
        f"{loop.seen}. At that rate, about {left / rate:,.0f} more batches would reach this "
        f"process's limit of {_limit():,}"
    )


def _limit() -> int:
    import resource  # not on Windows, where no descriptor ever arrives

    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
