"""What a sort must do: order keys from the whole range of each signed type."""

from types import ModuleType

import torch

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    generator = torch.Generator().manual_seed(0)
    for dtype in (torch.int32, torch.int8, torch.int16, torch.int64):
        limits = torch.iinfo(dtype)
        keys = torch.randint(limits.min, limits.max, (300,), dtype=dtype, generator=generator)
        keys[:3] = torch.tensor([limits.max, limits.min, limits.max])
        for part in (keys, keys[::3], keys[:0]):
            assert version.sort(part).tolist() == sorted(part.tolist())
