"""What a marked buffer must do: keep its bits through a cast, and follow a move."""

from types import ModuleType

import torch

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    model, exact = torch.nn.Linear(2, 2), 10000 ** -(torch.arange(32) / 32)
    model.register_buffer("inv_freq", exact.clone())
    version.keep_dtype(model, "inv_freq").to(machine.device, torch.bfloat16)
    assert model.weight.dtype == torch.bfloat16
    torch.testing.assert_close(model.inv_freq, exact.to(machine.device), rtol=0, atol=0)
