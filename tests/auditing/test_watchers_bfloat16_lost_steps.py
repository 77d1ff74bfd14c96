"""The watcher of steps that 16-bit weights lose."""

import linecache
from functools import partial

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW

import bugbook
from bugbook import fixes

BUG = "bfloat16_lost_steps"


def hits(kind=AdamW, rates=(1e-4,) * 4, dtype=torch.bfloat16, size=1.0, slope=1.0, closure=False):
    weight = nn.Parameter(torch.full((8, 64), size, dtype=dtype).T)
    optimizer = kind([weight, nn.Parameter(torch.ones(3, dtype=dtype))])

    def backward():
        optimizer.zero_grad()
        (weight * slope).sum().backward()

    with bugbook.audit() as audit:
        for rate in rates:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step(backward if closure else backward())
    assert "failed" not in str(audit.not_watched.get(BUG))
    return [hit for hit in audit.hits if hit.bug == BUG]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"closure": True},
        {"dtype": torch.float16},
        {"rates": (0, 1e-5, 2e-5, 2e-5, 1e-5)},
        {"rates": torch.full((4,), 1e-4)},
        {"kind": SGD},
        {"kind": partial(SGD, momentum=0.9)},
        {"kind": partial(Adam, fused=True, amsgrad=True)},
        {"kind": fixes.AdamW},
    ],
)
def test_lost_steps_are_a_hit_at_the_step(options):
    (hit,) = hits(**options)
    assert hit.file == __file__
    assert "optimizer.step(" in linecache.getline(hit.file, hit.line)
    assert "shape (64, 8)" in hit.seen
    assert "lost 100%" in hit.seen


class Compensated(SGD):
    """It leaves the weight alone in most steps, and loses nothing."""

    remainder = 0

    @torch.no_grad()
    def step(self, closure=None):
        group = self.param_groups[0]
        weight = group["params"][0]
        exact = weight.float() + self.remainder - group["lr"] * weight.grad.float()
        self.remainder = exact - weight.copy_(exact)


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": torch.float32},
        {"size": 1e-3},
        {"slope": 0.0},
        {"rates": (0.0,) * 4},
        {"rates": (1e-9,) * 4},
        {"rates": (1e-5, 1e-4, 1e-3, 1e-2, 1e-2, 1e-2)},
        {"rates": (1e-2,) * 3 + (1e-4,) * 70},
        {"kind": fixes.MasterAdamW},
        {"kind": Compensated},
        {"kind": torch.optim.Adamax, "size": 1e-3},
    ],
)
def test_near_misses_and_the_right_ways_are_silent(options):
    assert hits(**options) == []


def test_steps_that_a_scaler_skips_are_not_lost():
    weight = nn.Parameter(torch.ones(64, dtype=torch.bfloat16))
    optimizer, scaler = AdamW([weight], lr=0.1, fused=True), torch.amp.GradScaler("cpu")
    with bugbook.audit() as audit:
        for slope in (1, torch.inf, torch.inf, torch.inf):
            scaler.scale(weight.float().sum() * slope).backward()
            scaler.step(optimizer)
            scaler.update()
    assert (audit.hits, audit.not_watched.get(BUG)) == ([], None)
