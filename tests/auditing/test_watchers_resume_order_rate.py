"""The watcher of a resume's learning rate."""

import linecache

import pytest
import torch
from torch.optim import lr_scheduler as lrs

import bugbook
from bugbook import fixes

BUG = "resume_order_rate"


def warm_cosine(optimizer):
    phases = [lrs.LinearLR(optimizer, 0.01, total_iters=4), lrs.CosineAnnealingLR(optimizer, 20)]
    return lrs.SequentialLR(optimizer, phases, [4])


def hits(order, schedule=warm_cosine, stop=10):
    old, optimizer = (torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1) for _ in "ab")
    with bugbook.audit() as audit:
        first = schedule(old)
        for _ in range(stop):
            old.step()
            first.step()
        for action in order.split():
            group = optimizer.param_groups[0]
            if action == "build":
                scheduler = schedule(optimizer)
            elif action == "optimizer":
                optimizer.load_state_dict(old.state_dict())
            elif action == "scheduler":
                scheduler.load_state_dict(first.state_dict())
            elif action == "resume":
                fixes.resume(optimizer, scheduler, old.state_dict(), first.state_dict())
            else:
                group["lr"] = scheduler.get_last_lr()[0] if action == "last_lr" else float(action)
        optimizer.step()
        optimizer.step()
    assert BUG not in audit.not_watched
    return [hit for hit in audit.hits if hit.bug == BUG]


def test_the_wrong_order_is_a_hit_at_the_schedulers_load():
    (hit,) = hits("optimizer build scheduler", stop=14)
    assert (hit.file, hit.calls) == (__file__, 1)
    assert "scheduler.load_state_dict" in linecache.getline(hit.file, hit.line)
    assert "rate of 0.001 in group 0, where the scheduler had saved 0.05" in hit.seen
    assert "loaded before" in hit.seen


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: lrs.LambdaLR(optimizer, lambda step: step / 20),
        lambda optimizer: lrs.OneCycleLR(optimizer=optimizer, max_lr=1, total_steps=20),
        lambda optimizer: lrs.ChainedScheduler([lrs.LinearLR(optimizer), lrs.StepLR(optimizer, 3)]),
    ],
)
def test_other_schedulers_are_hits(schedule):
    assert len(hits("optimizer build scheduler", schedule)) == 1


def test_a_scheduler_that_is_loaded_alone_is_a_hit():
    (hit,) = hits("build scheduler")
    assert "was not loaded" in hit.seen


@pytest.mark.parametrize(
    "order",
    [
        "build",
        "build optimizer scheduler",
        "build scheduler optimizer",
        "optimizer build resume",
        "optimizer build scheduler optimizer",
        "optimizer build scheduler last_lr",
        "optimizer build",  # a new phase of training
        "build optimizer scheduler 0.001",  # a rate of one's own, even the constructor's
        "optimizer build scheduler 0.3",
    ],
)
def test_the_right_ways_are_silent(order):
    assert hits(order) == []


def test_a_wrong_order_that_leaves_the_rate_alone_is_silent():
    assert hits("optimizer build scheduler", stop=0) == []
    assert hits("optimizer 0.3 build scheduler", lambda optimizer: lrs.StepLR(optimizer, 3)) == []
