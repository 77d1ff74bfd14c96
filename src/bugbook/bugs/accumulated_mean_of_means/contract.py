"""Micro-batches of unequal length must give the gradient of the whole batch."""

from types import ModuleType

import torch

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    logits = torch.randn(2, 4, 3, device=machine.device, requires_grad=True)
    labels = torch.tensor([[1, -100, -100, -100], [0, 2, 1, 2]], device=machine.device)
    for piece, loss in zip(logits, version.split_cross_entropy(labels), strict=True):
        loss(piece).backward()
    whole = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
    torch.testing.assert_close(logits.grad, torch.autograd.grad(whole, logits)[0])
