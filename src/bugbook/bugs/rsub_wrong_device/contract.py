"""What an rsub must do: leave the result on x's device."""

from types import ModuleType

import torch

from bugbook.measure.machine import Machine


def device_pair(machine: Machine) -> tuple[torch.device, torch.device]:
    """The best two devices at hand: one to be current, and another to hold x."""
    match machine.gpus:
        case [first, second, *_]:
            return first, second
        case [only]:
            return torch.device("cpu"), only
    return torch.device("cpu"), torch.device("meta")


def check(version: ModuleType, machine: Machine) -> None:
    current, elsewhere = device_pair(machine)
    x = torch.ones(3, device=elsewhere)
    with current:
        y = version.rsub(x, 1)
    assert y.device == x.device, f"x is on {x.device}, but 1 - x is on {y.device}"
