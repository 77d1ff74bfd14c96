"""The ways to hold the same values with other strides."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from bugbook.hunt.cases.literals import Lambda


class Layout(NamedTuple):
    words: str  # which follow "is"
    change: Lambda
    fits: Callable[[Tensor], bool]
    keeps_values: bool = True


def _can_expand(tensor: Tensor, dim: int) -> bool:
    # Repeated integers would often be invalid, as offsets or as a permutation.
    fits = tensor.is_floating_point() or tensor.is_complex() or tensor.itemsize == 1
    return fits and tensor.size(dim) > 1


CONTIGUOUS = Layout(
    "contiguous", Lambda("lambda x: x.clone(memory_format=torch.contiguous_format)"), lambda _: True
)
TRANSPOSED = Layout("transposed", Lambda("lambda x: x.mT.contiguous().mT"), lambda x: x.ndim >= 2)
CHANNELS_LAST = (
    Layout(
        "channels_last",
        Lambda("lambda x: x.to(memory_format=torch.channels_last)"),
        lambda x: x.ndim == 4,
    ),
    Layout(
        "channels_last",
        Lambda("lambda x: x.to(memory_format=torch.channels_last_3d)"),
        lambda x: x.ndim == 5,
    ),
)
LAYOUTS = (
    *CHANNELS_LAST,
    TRANSPOSED,
    Layout(
        "permuted, with its first dim last in memory",
        Lambda("lambda x: x.movedim(0, -1).contiguous().movedim(-1, 0)"),
        lambda x: x.ndim >= 3,
    ),
    Layout(
        "a slice with a step of 2",
        Lambda("lambda x: torch.stack([x, torch.zeros_like(x)], -1)[..., 0]"),
        lambda x: x.ndim >= 1,
    ),
    Layout(
        "a slice of wider rows",
        Lambda("lambda x: torch.cat([x, torch.zeros_like(x)], -1)[..., : x.size(-1)]"),
        lambda x: x.ndim >= 2,
    ),
    Layout(
        "a slice that starts at an offset",
        Lambda("lambda x: torch.stack([torch.zeros_like(x), x])[1]"),
        lambda _: True,
    ),
    Layout(
        "expanded along its first dim",
        Lambda("lambda x: x[:1].expand_as(x)"),
        lambda x: x.ndim >= 1 and _can_expand(x, 0),
        keeps_values=False,
    ),
    Layout(
        "expanded along its last dim",
        Lambda("lambda x: x[..., :1].expand_as(x)"),
        lambda x: x.ndim >= 2 and _can_expand(x, -1),
        keeps_values=False,
    ),
)
