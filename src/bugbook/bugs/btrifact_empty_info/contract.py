"""What an LU must do: report success on empty matrices, whatever its memory held before."""

from types import ModuleType

import torch

from bugbook.bugs.btrifact_empty_info.recycling import on_recycled_block
from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    a = torch.zeros(1024, 0, 0, device=machine.device)
    sevens = torch.full((len(a),), 7, dtype=torch.int32, device=a.device)
    info = on_recycled_block(lambda: version.lu_factor(a).info, sevens)
    assert not info.any(), f"info is mostly {info.median()}"
