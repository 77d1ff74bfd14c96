"""What a batch that overflows must leave behind: the statistics from before it."""

import copy
import warnings
from types import ModuleType

import torch

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    layer = torch.nn.BatchNorm1d(4, device=machine.device)
    x = torch.randn(16, 4, device=machine.device)
    layer(x)
    before = copy.deepcopy(layer.state_dict())
    with warnings.catch_warnings(record=True), version.keep_statistics_finite(layer):
        layer((x * 1e6).half())
    assert layer.eval()(x).isfinite().all(), "evaluation is not finite"
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)
