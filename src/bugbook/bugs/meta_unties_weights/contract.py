"""What both ways off the meta device must do: leave one parameter, with the saved values."""

from types import ModuleType

import torch
from torch import nn

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    saved = torch.randn(4, device=machine.device)
    for assign in (False, True):
        model = nn.ParameterList([nn.Parameter(torch.empty(4, device="meta"))] * 2)
        if not assign:
            version.to_empty(model, device=machine.device)
        version.load_state_dict(model, {"0": saved, "1": saved}, assign=assign)
        torch.testing.assert_close(list(model.parameters()), [saved], rtol=0, atol=0)
