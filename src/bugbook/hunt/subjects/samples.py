"""Choose a few small and varied calls from the many samples in torch's databases."""

import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import numpy
import torch

from bugbook.hunt.cases.calls import Call, map_leaves
from bugbook.hunt.cases.case import CannotRun
from bugbook.hunt.cases.literals import NoSource, is_plain
from bugbook.hunt.cases.modules import STATE
from bugbook.hunt.subjects.false_alarms import WAIVERS

Settings = Callable[[Call], set[object]]  # what tells calls apart, beside their arguments
MOST_READ = 120
_LARGEST_SAMPLE = 20_000  # elements


def seed() -> None:
    for seed_one in (torch.default_generator.manual_seed, random.seed, numpy.random.seed):
        seed_one(0)


def choose(calls: list[Call], count: int, settings: Settings = lambda call: set()) -> list[Call]:
    """Up to `count` calls, the most varied first, since some detectors take only a few."""
    usable = [
        call
        for call in calls
        if all(is_plain(t) and t.numel() <= _LARGEST_SAMPLE for t in call.tensors)
        and not any(call.kwargs.get(name) is True for name in WAIVERS)
    ]
    usable.sort(key=_cost)
    if not (chosen := list(islice(_most_varied(usable, settings), count))):
        raise CannotRun("it has no small sample of dense tensors that a script could hold")
    return chosen


def _cost(call: Call) -> tuple[bool, bool, bool, int]:
    """Sorts small calls first. Empty tensors, scalars and size 1 hide faults, so come last."""
    sizes = [size for tensor in call.tensors for size in tensor.shape]
    return 0 in sizes, not sizes, 1 in sizes, sum(tensor.numel() for tensor in call.tensors)


def _most_varied(calls: list[Call], settings: Settings) -> Iterator[Call]:
    """Small calls, as long as each brings an option or a rank that no earlier one had."""
    ranks = (_rank(call) for call in calls if not _cost(call)[0])
    deepest = max(ranks, default=0)
    seen: set[object] = set()
    rounds: tuple[Settings, ...] = (
        lambda call: {"the most dims"} if _rank(call) == deepest else set(),
        lambda call: _options(call) | settings(call),
        _ranks,
        _options_by_rank,
    )
    for traits_of in rounds:
        for call in calls:
            if traits_of(call) - seen and _has_source(call):
                seen = seen.union(*(traits(call) for traits in rounds))
                yield call


def _has_source(call: Call) -> bool:
    with suppress(NoSource):
        return bool(call.source())
    return False


def _rank(call: Call) -> int:
    return min(call.tensors[0].ndim, 4) if call.tensors else 0


def _options(call: Call) -> set[object]:
    slots = map_leaves([item for item in call.arguments if item[0] != STATE], _dtype_name)
    return {
        (slot, repr(value) if isinstance(value, str | bool | None) else type(value))
        for slot, value in slots
    }


def _dtype_name(value: object) -> object:
    return str(value.dtype) if isinstance(value, torch.Tensor) else value


def _ranks(call: Call) -> set[object]:
    return {("rank", i, min(call.tensors[i].ndim, 2 + (i == 0))) for i in call.operands}


def _options_by_rank(call: Call) -> set[object]:
    ranks = tuple(tensor.ndim for tensor in call.tensors)
    return {(ranks, option) for option in _options(call)}
