"""What a heaviside must do: take a CPU scalar on either side of a tensor on another device."""

from types import ModuleType

import torch

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    x = torch.tensor([-1.5, 0.0, 2.0], device=machine.device if machine.gpus else "meta")
    half = torch.tensor(0.5)
    for y in (version.heaviside(x, half), version.heaviside(half, x)):
        assert (y.device, y.shape) == (x.device, x.shape)
