"""Find an optimizer that is trained again on the same batches of a DistributedSampler."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch.utils.data import BatchSampler, DistributedSampler, dataloader

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch


@dataclass
class _Pass:
    source: weakref.ref[Any]  # the dataset, since each epoch may build a new sampler
    order: tuple[int, ...]  # all else that decides the batches
    was_set: bool  # whether set_epoch came before it
    length: int
    batches: int = 0
    last_step: tuple[Any, int] = (None, 0)  # as of its latest batch
    trains: bool = False
    repeats: int = 0  # of the passes just before it


def install(watch: Watch) -> None:
    passes: WeakKeyDictionary[Any, _Pass] = WeakKeyDictionary()  # by the loader's iterator
    steps: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # by optimizer
    trained_on: WeakKeyDictionary[Any, list[_Pass]] = WeakKeyDictionary()  # one for each dataset
    newly_set: set[int] = set()
    last_step: tuple[Any, int] = (None, 0)  # the optimizer, weakly, and its count

    @watch.after(DistributedSampler, "set_epoch")
    def set_epoch(result: None, sampler: Any, /, *args: Any, **kwargs: Any) -> None:
        newly_set.add(id(sampler))

    @watch.optimizer_step()
    def step(optimizer: Any) -> None:
        nonlocal last_step
        steps[optimizer] = steps.get(optimizer, 0) + 1
        last_step = weakref.ref(optimizer), steps[optimizer]

    @watch.after(dataloader._BaseDataLoaderIter, "__next__")
    def batch(result: Any, iterator: Any) -> None:
        if iterator._num_yielded == 1 and (new := _begin(iterator._index_sampler, newly_set)):
            passes[iterator] = new
        if (this := passes.get(iterator)) is None:
            return
        (earlier, count), this.last_step = this.last_step, last_step
        this.batches += 1
        stepper, total = last_step
        # One step between two batches. An evaluation has none, or a whole interval's.
        one_step = total == (count + 1 if stepper is earlier else 1)
        if this.trains or this.batches == 1 or not one_step or not torch.is_grad_enabled():
            return
        if (optimizer := stepper()) is not None:
            this.trains = True
            if seen := _repeat(this, trained_on.setdefault(optimizer, [])):
                watch.suspect(lambda: seen)


def _begin(index_sampler: Any, newly_set: set[int]) -> _Pass | None:
    batched = type(index_sampler) is BatchSampler
    sampler = index_sampler.sampler if batched else index_sampler
    # A subclass or a wrapper with an __iter__ of its own may shuffle again.
    if getattr(type(sampler), "__iter__", None) is not DistributedSampler.__iter__:
        return None
    if not sampler.shuffle:
        return None
    was_set = id(sampler) in newly_set
    newly_set.discard(id(sampler))
    source = sampler.dataset if type(sampler.dataset).__weakrefoffset__ else sampler
    size = index_sampler.batch_size if batched else 1
    order = (sampler.seed + sampler.epoch, sampler.rank, sampler.total_size, size)
    return _Pass(weakref.ref(source), order, was_set, len(index_sampler))


def _repeat(this: _Pass, latest: list[_Pass]) -> str | None:
    """Put this pass among an optimizer's latest, and compare it with the one that it follows."""
    before = next((other for other in latest if other.source() is this.source()), None)
    latest[:] = [this, *(o for o in latest if o is not before and o.source() is not None)]
    if before is None or before.order != this.order:
        return None
    this.repeats = before.repeats + 1
    # A warm-up or a retry repeats once, after a part of a pass or after set_epoch.
    if this.repeats == 1 and (this.was_set or before.batches < before.length):
        return None
    seed, rank, *_ = this.order
    return (
        f"{this.repeats + 1} training passes in a row had seed + epoch = {seed}, so rank {rank} "
        f"got its {this.length:,} batches with the same indices in the same order"
    )
