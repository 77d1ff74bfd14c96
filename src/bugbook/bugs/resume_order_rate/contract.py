"""A resume must restore the rate, even if the scheduler was built on a loaded optimizer."""

from types import ModuleType

import torch
from torch.optim.lr_scheduler import LinearLR

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    weight = torch.nn.Parameter(torch.zeros(1, device=machine.device))
    old, new = (torch.optim.SGD([weight], lr=1) for _ in range(2))
    scheduler = LinearLR(old, 0.1)
    old.step()
    scheduler.step()
    new.load_state_dict(old.state_dict())
    version.resume(new, LinearLR(new, 0.1), old.state_dict(), scheduler.state_dict())
    assert new.param_groups[0]["lr"] == old.param_groups[0]["lr"]
