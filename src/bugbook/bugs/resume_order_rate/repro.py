"""This passes if a resumed run has the learning rate of one that was never stopped."""

import copy

import torch
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR


def start(saved=None):
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=3e-4)
    if saved:
        optimizer.load_state_dict(saved["optimizer"])
    phases = [LinearLR(optimizer, 0.01, total_iters=20), CosineAnnealingLR(optimizer, 180)]
    scheduler = SequentialLR(optimizer, phases, milestones=[20])
    if saved:
        scheduler.load_state_dict(saved["scheduler"])
    return optimizer, scheduler


def advance(optimizer, scheduler, steps):
    for _ in range(steps):
        optimizer.step()
        scheduler.step()
    return optimizer.param_groups[0]["lr"]


optimizer, scheduler = start()
advance(optimizer, scheduler, 60)
saved = copy.deepcopy({"optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()})
straight, resumed = advance(optimizer, scheduler, 50), advance(*start(saved), 50)
assert resumed == straight, f"after the resume the rate is {resumed:.2e}, not {straight:.2e}"
