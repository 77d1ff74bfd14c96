"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import copy

import torch
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR, StepLR


# --- The workaround
def start(make_optimizer, make_scheduler, saved=None):
    optimizer = make_optimizer()
    scheduler = make_scheduler(optimizer)  # build both, as for a new run
    if saved:  # and only then load both
        optimizer.load_state_dict(saved["optimizer"])
        scheduler.load_state_dict(saved["scheduler"])
    return optimizer, scheduler


# --- The repro, with it
def sgd():
    return torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=3e-4)


def warm_cosine(optimizer):
    phases = [LinearLR(optimizer, 0.01, total_iters=20), CosineAnnealingLR(optimizer, 180)]
    return SequentialLR(optimizer, phases, milestones=[20])


def rates(optimizer, scheduler, steps):
    used = []
    for _ in range(steps):
        used.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return used


def check(make_scheduler, stop):
    optimizer, scheduler = start(sgd, make_scheduler)
    rates(optimizer, scheduler, stop)
    saved = {"optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}
    resumed = start(sgd, make_scheduler, copy.deepcopy(saved))
    assert rates(*resumed, 50) == rates(optimizer, scheduler, 50), f"it differs after step {stop}"


for stop in (0, 10, 19, 20, 21, 60):
    check(warm_cosine, stop)

# --- A near miss: a scheduler whose constructor leaves the rate alone
check(lambda optimizer: StepLR(optimizer, 25), 60)
