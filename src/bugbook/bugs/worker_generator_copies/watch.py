"""Find a generator from which two forked workers draw the same numbers for different samples.

An IterableDataset is left alone, since its workers may have to draw alike to take a share each.
"""

from __future__ import annotations

import gc
import mmap
import pickle
import random
import sys
import threading
from collections import deque
from functools import partial
from itertools import islice, pairwise
from types import FrameType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch.utils.data import IterableDataset, dataloader, get_worker_info
from torch.utils.data._utils import fetch

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_OBJECTS, _ITEMS, _GENERATORS, _WORKERS = 4000, 64, 8, 64  # the most that are looked at
_CHUNK, _FEW_BYTES, _MANY_BYTES = 2**16, 2**21, 2**28  # of a batch's draws, to follow
_LIBRARIES = {"numpy", "torch", *sys.stdlib_module_names}


def install(watch: Watch) -> None:
    boards: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # what each loader's workers drew
    mine = threading.local()  # a forked worker inherits this from the thread that starts it
    made_at: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # each loader's line

    @watch.after(dataloader.DataLoader, "__init__")
    def made(result: None, loader: Any, /, *args: Any, **kwargs: Any) -> None:
        made_at[loader] = watch.line()

    @watch.before(dataloader._MultiProcessingDataLoaderIter, "__init__")
    def starting(iterator: Any, loader: Any) -> None:
        vars(mine).clear()
        if isinstance(loader.dataset, IterableDataset):
            return
        if not (found := _generators_in(loader.dataset, loader.collate_fn)):
            return
        context = loader.multiprocessing_context or torch.multiprocessing
        default = torch.multiprocessing.get_all_start_methods()[0]
        if (context.get_start_method(allow_none=True) or default) != "fork":
            watch.cannot_watch("workers that do not start by fork")
            return
        if loader not in boards:
            boards[loader] = memoryview(mmap.mmap(-1, 16 * _GENERATORS * _WORKERS)).cast("q")
        mine.found, mine.board, mine.line = found, boards[loader], made_at.get(loader)

    @watch.after(dataloader._MultiProcessingDataLoaderIter, "__init__")
    def started(*args: Any, **kwargs: Any) -> None:
        vars(mine).clear()

    @watch.before(fetch._BaseDatasetFetcher, "__init__")  # worker_init_fn has run by now
    def ready(*args: Any, **kwargs: Any) -> None:
        if get_worker_info() and (found := vars(mine).pop("found", None)):
            mine.states = {n: (generator, [_state(generator)]) for n, generator in enumerate(found)}

    @watch.after(fetch._MapDatasetFetcher, "fetch")
    def fetched(batch: Any, fetcher: Any, possibly_batched_index: Any) -> None:
        for n, (generator, states) in list(getattr(mine, "states", {}).items()):
            if (state := _state(generator)) != states[-1]:
                states.append(state)
            if len(states) == 3:  # draws for one batch alone may be a split that all must share
                del mine.states[n]
                row = mine.board[2 * _WORKERS * n : 2 * _WORKERS * (n + 1)]
                repeats = partial(_repeats, generator, states, possibly_batched_index, row)
                watch.suspect(repeats, at=mine.line)


def _repeats(generator: Any, states: list[bytes], indices: Any, row: Any) -> str | None:
    """Post this worker's draws, and compare them with the other workers' and the last epoch's."""
    # Following many draws is slow, so it waits until another worker has had the same states.
    drew = _drawn_through(generator, states, _FEW_BYTES)
    draws, samples = hash(states[0] if drew else tuple(states)), hash(repr(indices))
    worker: Any = get_worker_info()
    place = worker.id % _WORKERS
    earlier = row[2 * place], row[2 * place + 1]
    row[2 * place + 1], row[2 * place] = samples, draws
    posts = {f"workers {min(w, place)} and {max(w, place)}": row[2 * w :] for w in range(_WORKERS)}
    posts[f"two epochs of worker {place}"] = earlier
    alike = [who for who, post in posts.items() if post[0] == draws and post[1] != samples]
    if alike and (drew or _drawn_through(generator, states, _MANY_BYTES)):
        return (
            f"{alike[0]} drew the same numbers for different samples, from their copies of one "
            f"{type(generator).__name__}"
        )
    return None


def _drawn_through(generator: Any, states: list[bytes], most: int) -> bool:
    """Whether drawing alone leads from each state to the next, and no new seed."""
    for before, after in pairwise(states):
        upcoming = _copy(generator, after)(24)[8:]  # the first may be left from an earlier draw
        draw, drawn = _copy(generator, before), b""
        for _ in range(most // _CHUNK):
            if upcoming in (drawn := drawn[-16:] + draw(_CHUNK)):
                break
        else:
            return False
    return True


def _state(generator: Any) -> bytes:
    if isinstance(generator, torch.Generator):
        return bytes(generator.get_state().tolist())
    return pickle.dumps(generator)


def _copy(generator: Any, state: bytes) -> Any:
    """A function that draws so many bytes from a copy of the generator in that state."""
    if not isinstance(generator, torch.Generator):
        copy = pickle.loads(state)
        return copy.randbytes if isinstance(copy, random.Random) else copy.bytes
    copy = torch.Generator().set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))

    def draw(size: int) -> bytearray:
        torch.frombuffer(drawn := bytearray(size), dtype=torch.int32).random_(generator=copy)
        return drawn

    return draw


def _generators_in(*objects: Any) -> list[Any]:
    """The nearest generators that these hold or that their code names, but for the global ones."""
    kinds: set[type] = {random.Random, torch.Generator}
    reseeded = [torch.default_generator, random._inst]
    if numpy := sys.modules.get("numpy.random"):
        kinds |= {numpy.RandomState, numpy.Generator}
        reseeded.append(numpy.mtrand._rand)
    found, queue, seen = [], list(objects), {*map(id, reseeded)}
    for item in islice(queue, _OBJECTS):  # which grows meanwhile
        if id(item) not in seen:
            seen.add(id(item))
            if type(item) not in kinds:
                queue += _parts(item)
            elif type(item) is not torch.Generator or item.device.type == "cpu":
                found.append(item)
    return found[:_GENERATORS]


def _parts(item: Any) -> list[Any]:
    kind = type(item)
    if kind is FunctionType:
        is_library = str(item.__module__).partition(".")[0] in _LIBRARIES
        named = () if is_library else map(item.__globals__.get, item.__code__.co_names)
        return [item.__closure__, item.__defaults__, *named]
    if issubclass(kind, type):
        is_library = str(item.__module__).partition(".")[0] in _LIBRARIES
        return [] if is_library else [*vars(item).values(), *item.__bases__]
    for container in (list, tuple, set, frozenset, dict, deque):
        if issubclass(kind, container) and container.__len__(item) > _ITEMS:
            return []  # the data itself
    return [] if issubclass(kind, (ModuleType, FrameType)) else gc.get_referents(item)[:_ITEMS]
