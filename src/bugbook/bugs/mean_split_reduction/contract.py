"""What a mean must do: give the same answer in two pieces as in one."""

from types import ModuleType

import torch

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    x = torch.ones(1000, device=machine.device)
    mean = version.split_mean(x, limit=x.nbytes // 2).item()
    assert mean == 1, f"the mean of {x.numel()} ones is {mean:.4f}"
