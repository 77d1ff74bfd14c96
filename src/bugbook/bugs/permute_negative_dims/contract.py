"""What a permute must do: send each gradient back to its element, whatever the dims' signs."""

from types import ModuleType

import torch

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    u = torch.zeros(2, 3, requires_grad=True)  # the fault is on the host, so no GPU is needed
    upstream = torch.arange(6.0).view(3, 2)
    version.permute(u, (-1, -2), copy=True).backward(upstream)
    assert u.grad is not None
    assert torch.equal(u.grad, upstream.T)
