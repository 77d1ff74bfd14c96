"""The memory of other processes, and how much of it they share."""

import multiprocessing
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import psutil
from torch.utils.data import DataLoader

from bugbook.core import host
from bugbook.core.errors import Unsupported, UsageError
from bugbook.verdict.reasons import Reason


@dataclass(frozen=True)
class Memory:
    """The memory of some processes, in bytes."""

    resident: int  # RSS, which `top` shows: a shared page counts in each process that maps it
    private: int  # USS: the pages that no other process maps


def memory_of(pids: Iterable[int]) -> Memory:
    """The total memory of these processes."""
    if not host.counts_shared_pages():
        raise Unsupported(Reason.NO_PAGE_COUNTS.words())
    each = [psutil.Process(pid).memory_full_info() for pid in pids]
    return Memory(sum(info.rss for info in each), sum(info.uss for info in each))


def workers_by_batch(loader: DataLoader[Any], points: int = 10) -> dict[int, Memory]:
    """Run an epoch. Gives all the workers' memory after the first batch, the last, and between.

    Workers prefetch, so they have read a few batches more than have been counted.
    """
    if not loader.num_workers or loader.persistent_workers:
        raise UsageError("the loader must start workers of its own for each epoch.")
    if points < 2:
        raise UsageError("it takes 2 points to have the first batch and the last.")
    marks = {1 + (len(loader) - 1) * point // (points - 1) for point in range(points)}
    others = set(multiprocessing.active_children())
    batches = iter(loader)
    pids = [worker.pid for worker in set(multiprocessing.active_children()) - others if worker.pid]
    return {count: memory_of(pids) for count, _ in enumerate(batches, 1) if count in marks}
