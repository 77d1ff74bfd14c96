"""A DataLoader whose workers never repeat each other's random numbers."""

from __future__ import annotations

import gc
import random
from functools import partial
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch

if TYPE_CHECKING:
    from collections.abc import Callable

T = TypeVar("T")
_GENERATORS = (np.random.BitGenerator, np.random.RandomState, random.Random, torch.Generator)
_ATOMS = {str, bytes, int, float, bool, type(None)}


class DataLoader(torch.utils.data.DataLoader[T]):
    """`torch.utils.data.DataLoader`, which also reseeds the dataset's generators in each worker.

    Whenever workers start, it looks for NumPy's, Python's and torch's CPU generators among the
    attributes, containers and closures that `dataset` and `collate_fn` lead to. It does not see one
    that only a module or a class holds, so keep that as an attribute of the dataset too. Your own
    `worker_init_fn` runs afterwards. Runs with the same seeds draw the same numbers.
    """

    def __iter__(self) -> Any:
        if not self.num_workers:
            return super().__iter__()
        own = self.worker_init_fn
        self.worker_init_fn = partial(_start, generators_in(self.dataset, self.collate_fn), own)
        try:
            return super().__iter__()
        finally:
            self.worker_init_fn = own


def generators_in(*objects: object) -> list[Any]:
    """The random generators that these objects hold, at any depth."""
    found, seen, waiting = [], set(), list(objects)
    while waiting:
        item = waiting.pop()
        if type(item) in _ATOMS or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, _GENERATORS):
            found.append(item)
        elif isinstance(item, FunctionType):  # its globals would lead to the whole program
            waiting += [*(item.__closure__ or ()), *(item.__defaults__ or ())]
        elif not isinstance(item, (type, ModuleType)):
            waiting += gc.get_referents(item)
    return found


def reseed(generator: Any, worker_seed: int) -> None:
    """Mix the worker's seed with a draw, so that only generators that were alike stay alike."""

    def mixed(draw: Any) -> int:
        return int(np.random.SeedSequence([worker_seed, int(draw)]).generate_state(1, np.uint64)[0])

    if isinstance(generator, np.random.BitGenerator):  # the state behind a np.random.Generator
        generator.state = type(generator)(mixed(generator.random_raw())).state
    elif isinstance(generator, np.random.RandomState):
        generator.seed(divmod(mixed(generator.randint(2**31)), 2**32))
    elif isinstance(generator, random.Random):
        generator.seed(mixed(generator.getrandbits(64)))
    elif generator.device.type == "cpu":
        generator.manual_seed(mixed(torch.randint(2**62, (), generator=generator)))


def _start(generators: list[Any], own: Callable[[int], None] | None, worker: int) -> None:
    seed = torch.initial_seed()  # new for each worker, each time that workers start
    # The same stream that torch 1.9 and later give to NumPy's global generator.
    np.random.seed(np.random.SeedSequence([worker, seed - worker]).generate_state(4))
    for generator in generators:
        reseed(generator, seed)
    if own is not None:
        own(worker)
