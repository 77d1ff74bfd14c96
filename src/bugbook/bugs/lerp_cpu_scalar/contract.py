"""What a lerp must do: take a CPU scalar in each position, and give torch's values."""

from types import ModuleType

import torch

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    for device in (machine.device, torch.device("meta")):
        for position in range(3):
            operands = [torch.arange(3.0, device=device) + shift for shift in range(3)]
            operands[position] = torch.tensor(0.25)
            result = version.lerp(*operands)
            assert (result.device, result.shape) == (device, (3,))
            if not result.is_meta:
                torch.testing.assert_close(result.cpu(), torch.lerp(*(t.cpu() for t in operands)))
