"""Find a forked worker that has its own copy of the pages that hold its dataset's objects."""

from __future__ import annotations

import gc
import mmap
import os
import sys
import threading
from collections import deque
from io import FileIO
from itertools import count, islice
from types import FrameType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch.utils.data import dataloader, get_worker_info
from torch.utils.data._utils import fetch

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_MATTERS = 2**24  # bytes, in one worker
_OBJECTS, _ITEMS = 4000, 64  # the most that are sampled, in all and from one container
_FEWEST_PAGES = 8  # of the sample, since one or two may be copied for a neighbour's sake


def install(watch: Watch) -> None:
    mine, starts = threading.local(), count()  # a forked worker inherits its thread's values
    made_at: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # each loader's line

    @watch.after(dataloader.DataLoader, "__init__")
    def made(result: None, loader: Any, /, *args: Any, **kwargs: Any) -> None:
        made_at[loader] = watch.line()

    @watch.before(dataloader._MultiProcessingDataLoaderIter, "__init__")
    def starting(iterator: Any, loader: Any) -> None:
        vars(mine).clear()
        # Sampling writes to pages that earlier workers share, so each start takes other items.
        pages = _pages_of(loader.dataset, shift=next(starts) * 0.618 % 1)
        if sum(pages.values()) >= _MATTERS:
            context = loader.multiprocessing_context or torch.multiprocessing
            default = torch.multiprocessing.get_all_start_methods()[0]
            if (context.get_start_method(allow_none=True) or default) == "fork":
                mine.pages, mine.batches, mine.due, mine.line = pages, 0, 1, made_at.get(loader)
            else:
                watch.cannot_watch("workers that do not start by fork")

    @watch.after(dataloader._MultiProcessingDataLoaderIter, "__init__")
    def started(*args: Any, **kwargs: Any) -> None:
        vars(mine).clear()

    @watch.after(fetch._MapDatasetFetcher, "fetch")
    @watch.after(fetch._IterableDatasetFetcher, "fetch")
    def fetched(*args: Any, **kwargs: Any) -> None:
        if not (vars(mine) and get_worker_info()):
            return
        mine.batches += 1
        if mine.batches >= mine.due:
            mine.due = mine.batches * 1.1  # a copy stays, so looking ever less often is enough
            try:
                if seen := _copies(mine.pages, mine.batches):
                    watch.suspect(lambda: seen, at=mine.line)
                    vars(mine).clear()
            except OSError:
                vars(mine).clear()
                watch.cannot_watch("it needs Linux's /proc/self/pagemap")


def _copies(pages: dict[int, float], batches: int) -> str | None:
    with FileIO("/proc/self/pagemap") as file:  # bit 56 says that no other process has the page
        own = [n for n in pages if os.pread(file.fileno(), 8, 8 * n)[7] & 1]
    copied = sum(pages[n] for n in own)
    if copied < _MATTERS or len(own) < _FEWEST_PAGES:
        return None
    worker: Any = get_worker_info()
    return (
        f"worker {worker.id} of {worker.num_workers} had copied about {copied / 2**20:,.0f} MiB of "
        f"the dataset's {sum(pages.values()) / 2**20:,.0f} MiB of objects by its batch {batches:,}"
    )


def _pages_of(dataset: object, shift: float) -> dict[int, float]:
    """The pages of a sample of its objects, with the bytes that each stands for, or fewer."""
    pages: dict[int, float] = {}
    queue, seen = [(dataset, 1.0)], set()
    for item, times in islice(queue, _OBJECTS):  # which grows meanwhile
        if id(item) not in seen:
            seen.add(id(item))
            is_one_piece = type(item) in (str, bytes, tuple, int)
            size = sys.getsizeof(item) if is_one_piece else type(item).__basicsize__
            if times > 1:
                page = id(item) // mmap.PAGESIZE
                pages[page] = pages.get(page, 0) + times * min(size, mmap.PAGESIZE)
            parts, each = _parts(item, shift) if len(queue) < _OBJECTS else ([], 1)
            # An object with many holders is met many times. `parts` and the call are two of them.
            holders = [max(sys.getrefcount(parts[i]) - 2, 1) for i in range(len(parts))]
            queue += [(x, max(times * each / n, 1)) for x, n in zip(parts, holders, strict=True)]
    return pages


def _parts(item: Any, shift: float) -> tuple[list[Any], float]:
    """Some of what it holds, and how many objects each of those stands for."""
    kind, array = type(item), getattr(sys.modules.get("numpy"), "ndarray", None)
    if kind is array and item.dtype == object:
        item, kind = item.flat, list
    if kind in (list, tuple):
        step = max(len(item) / _ITEMS, 1)
        return [item[int((i + shift) * step)] for i in range(min(len(item), _ITEMS))], step
    for container in (list, tuple, set, frozenset, dict, deque):
        if issubclass(kind, container) and container.__len__(item) > _ITEMS:
            return [], 1  # to sample these is to read, and so to copy, all that they hold
    leads_anywhere = issubclass(kind, (type, ModuleType, FunctionType, FrameType))
    return [] if leads_anywhere else gc.get_referents(item)[:_ITEMS], 1
