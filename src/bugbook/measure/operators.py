"""Watch a call with torch's profiler."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Product:
    name: str
    left: tuple[int, ...]
    right: tuple[int, ...]


def profiled(call: Callable[[], object], **options: Any) -> list[Any]:
    """The profiler's events, in the order of their starts."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    with (
        torch.autograd.profiler.profile(use_kineto=True, **options) as profile,
        torch.autograd.set_multithreading_enabled(False),  # it misses frees on a GPU's thread
    ):
        call()
    return sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())


def products_in(call: Callable[[], object]) -> list[Product]:
    """The matrix products that `call` comes down to, with their operands' shapes."""
    return [
        Product(event.name().removeprefix("aten::"), *map(tuple, event.shapes()[:2]))
        for event in profiled(call, record_shapes=True)
        if event.name() in ("aten::mm", "aten::bmm")
    ]
