"""A DistributedSampler that does not repeat its order unless it is told to."""

from collections.abc import Iterator
from typing import TypeVar

from torch.utils.data import DistributedSampler

T = TypeVar("T")


class StrictDistributedSampler(DistributedSampler[T]):
    """`DistributedSampler`, which raises on a second shuffled pass with no `set_epoch`.

    Its indices are torch's. Any `set_epoch` allows one more pass, even with the same epoch.
    It does not count epochs itself, since an extra pass on one rank would make the shares overlap.
    """

    _used_seed: int | None = None

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._used_seed = None

    def __iter__(self) -> Iterator[T]:
        return self._once(super().__iter__(), self.seed + self.epoch)

    def _once(self, indices: Iterator[T], seed: int) -> Iterator[T]:
        # This runs at the first index, since a DataLoader may make an iterator and drop it unread.
        if self.shuffle and seed == self._used_seed:
            raise RuntimeError(
                f"This pass would repeat the order of epoch {self.epoch}. Call "
                "sampler.set_epoch(epoch) on every rank before each pass, or use shuffle=False "
                "for evaluation."
            )
        self._used_seed = seed
        yield from indices
