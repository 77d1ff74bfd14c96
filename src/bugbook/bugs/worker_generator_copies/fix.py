"""A DataLoader whose workers do not repeat the draws of the dataset's generators."""

from __future__ import annotations

import gc
import logging
import random
import sys
from functools import partial
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

T = TypeVar("T")
_GENERATORS = (np.random.BitGenerator, np.random.RandomState, random.Random, torch.Generator)
_ATOMS = {str, bytes, int, float, bool, type(None)}
_DEAD_ENDS = (ModuleType, FrameType, logging.Logger)  # these lead to the whole program
_SHUFFLES = {"shuffle", "permutation", "permuted", "randperm", "random_split"}
_LIBRARIES = {"builtins", "numpy", "torch", *getattr(sys, "stdlib_module_names", ())}


class DataLoader(torch.utils.data.DataLoader[T]):
    """`torch.utils.data.DataLoader`, which also reseeds the dataset's generators in each worker.

    Whenever workers start, it looks for NumPy's, Python's and torch's generators in what `dataset`
    and `collate_fn` hold, and in the globals that their code names. Your own `worker_init_fn` runs
    afterwards. Runs with the same seeds draw the same numbers.

    An `IterableDataset` that has a generator raises `NotImplementedError`. Its workers may need
    the same numbers, to shuffle alike before each takes its share. So does any dataset whose
    code names a shuffle outside `__init__`. Do not use it where workers must agree on other draws,
    such as a split by `choice`. A generator that is only made in the worker is not found.
    """

    def _get_iterator(self) -> Any:
        if not self.num_workers:
            return super()._get_iterator()
        own = self.worker_init_fn
        find: Callable[[], list[Any]] = partial(_to_reseed, self.dataset, self.collate_fn, own)
        if (self.multiprocessing_context or torch.multiprocessing).get_start_method() == "fork":
            # Search here, since a forked worker would copy each page that it read. It cannot use
            # a GPU. Any other worker has globals of its own, and so must search for itself.
            find = [g for g in find() if not _on_a_gpu(g)].copy
        self.worker_init_fn = partial(_start, find, own)
        try:
            return super()._get_iterator()
        finally:
            self.worker_init_fn = own


def reseed(generator: Any, worker_seed: int) -> None:
    """Mix the worker's seed with a draw, so that only generators that were alike stay alike."""

    def mixed(draw: Any) -> int:
        return int(np.random.SeedSequence([worker_seed, int(draw)]).generate_state(1, np.uint64)[0])

    if isinstance(generator, np.random.BitGenerator):  # the state behind a np.random.Generator
        # Unlike `state`, this includes the seed that `spawn` draws on.
        fresh = type(generator)(mixed(generator.random_raw())).__getstate__()
        generator.__setstate__(fresh)  # type: ignore[attr-defined]
    elif isinstance(generator, np.random.RandomState):
        kind = getattr(np.random, generator.get_state(legacy=False)["bit_generator"])
        generator.set_state(kind(mixed(generator.randint(2**31))).state)
    elif isinstance(generator, random.Random):
        generator.seed(mixed(generator.getrandbits(64)))
    else:
        draw = torch.randint(2**62, (), generator=generator, device=generator.device)
        generator.manual_seed(mixed(draw))


def generators_in(*objects: object) -> list[Any]:
    """The random generators that these objects lead to, but for those that torch reseeds."""
    return [item for item in _reached(*objects) if issubclass(type(item), _GENERATORS)]


def _reached(*objects: object) -> Iterator[Any]:
    """The generators and the user's functions that these objects lead to."""
    draws: list[Any] = [np.random.rand, random.random]
    seen = {id(torch.default_generator), *(id(draw.__self__) for draw in draws)}
    waiting: list[Any] = list(objects)
    while waiting:
        kind = type(item := waiting.pop())
        if kind in _ATOMS or id(item) in seen:
            continue
        seen.add(id(item))
        if kind is tuple or kind is list:
            if not _ATOMS.issuperset(map(type, item)):
                waiting += item
        elif issubclass(kind, _GENERATORS):
            yield item
        elif kind is FunctionType:
            waiting += [item.__closure__, item.__defaults__, item.__kwdefaults__]
            if not _is_library(item.__globals__.get("__name__")):
                yield item
                waiting += _named(item.__globals__, _names_in(item.__code__), set())
        elif issubclass(kind, type):
            if not _is_library(item.__module__):
                waiting += [*vars(item).values(), *item.__bases__]
        elif kind is np.ndarray:
            waiting += item.flat if item.dtype == object else ()
        elif not issubclass(kind, _DEAD_ENDS):
            waiting += gc.get_referents(item)


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(part) for part in code.co_consts if isinstance(part, CodeType))
    return set(code.co_names).union(*inner)


def _named(scope: dict[str, Any], names: set[str], seen: set[int]) -> list[Any]:
    """What these names could mean in a module, or in the modules that they name there."""
    seen.add(id(scope))
    values = [scope[name] for name in names if name in scope]
    for inner in [vars(value) for value in values if type(value) is ModuleType]:
        if id(inner) not in seen and not _is_library(inner.get("__name__")):
            values += _named(inner, names, seen)
    return values


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _on_a_gpu(generator: object) -> bool:
    return isinstance(generator, torch.Generator) and generator.device.type != "cpu"


def _shuffles(item: Any) -> bool:
    """Whether it is code that names a shuffle, and may run in a worker."""
    runs_later = type(item) is FunctionType and item.__name__ != "__init__"
    return runs_later and bool(_names_in(item.__code__) & _SHUFFLES)


def _to_reseed(dataset: object, collate_fn: object, worker_init_fn: object) -> list[Any]:
    reached = list(_reached(dataset, collate_fn))
    found = [item for item in reached if issubclass(type(item), _GENERATORS)]
    streams = isinstance(dataset, torch.utils.data.IterableDataset)
    shuffles = any(map(_shuffles, [*reached, *_reached(worker_init_fn)]))
    if found and (streams or shuffles) and generators_in(dataset):
        raise NotImplementedError(
            f"This {type(dataset).__name__} has a generator, and is an IterableDataset or names a "
            "shuffle. If its workers must shuffle alike, reseeding would lose samples. Use "
            "torch's DataLoader, and draw what should differ between workers from a global "
            "generator, such as torch.rand or np.random.rand."
        )
    return found


def _start(find: Callable[[], list[Any]], own: Callable[[int], None] | None, worker: int) -> None:
    seed = torch.initial_seed()  # new for each worker, each time that workers start
    for generator in find():
        reseed(generator, seed)
    if own is not None:
        own(worker)
