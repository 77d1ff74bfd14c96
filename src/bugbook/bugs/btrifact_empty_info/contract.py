"""What an LU must do: report success on empty matrices, whatever its memory held before."""

from types import ModuleType

import torch

from bugbook.bugs.btrifact_empty_info.recycling import recycled_blocks
from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    a = torch.zeros(1024, 0, 0, device=machine.device)
    with recycled_blocks(7, len(a), a.device):
        info = version.lu_factor(a).info
    assert not info.any(), f"info holds {[info.median().item()]}"
