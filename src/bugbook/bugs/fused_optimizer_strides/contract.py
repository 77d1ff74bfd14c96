"""A guarded fused optimizer must resume into another layout as the plain loop does."""

from types import ModuleType

import torch

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    start, *gradients = torch.randn(3, 4, 4, 3, 3, device=machine.device)
    results = []
    for fused in (False, True):
        weight = torch.nn.Parameter(start.clone())
        optimizer = version.guard(torch.optim.Adam([weight], lr=0.1, fused=fused))
        for gradient in gradients:
            weight.grad = gradient
            optimizer.step()
            weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        results.append(weight)
    torch.testing.assert_close(*results)
