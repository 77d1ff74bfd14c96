"""The watcher of autocast's stale copies."""

import linecache
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch import nn

import bugbook
from bugbook import fixes

cached = partial(torch.autocast, "cpu", torch.bfloat16)


def train(whole=nullcontext, each=nullcontext, rates=(0.1, 0.1, 0.1), clear=False):
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters())
    with bugbook.audit() as audit, whole():
        for rate in rates:
            with each():
                optimizer.param_groups[0]["lr"] = rate
                optimizer.zero_grad()
                model(torch.ones(2, 4)).sum().backward()
                optimizer.step()
                if clear:
                    torch.clear_autocast_cache()
    assert "failed" not in str(audit.not_watched.get("autocast_stale_weights"))
    return audit.hits


@pytest.mark.parametrize("rates", [(0.1, 0.1), (0, 0, 0, 0, 0.1, 0.1)])
def test_a_loop_inside_one_block_is_a_hit_at_the_step(rates):
    (hit,) = train(whole=cached, rates=rates)
    assert (hit.bug, hit.file, hit.calls) == ("autocast_stale_weights", __file__, 1)
    assert linecache.getline(hit.file, hit.line).strip() == "optimizer.step()"
    assert "4 of 6 parameters" in hit.seen


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"each": cached},
        {"whole": cached, "clear": True},
        {"whole": cached, "rates": (0, 0, 0.1)},
        {"whole": partial(fixes.autocast, "cpu", torch.bfloat16)},
    ],
)
def test_near_misses_are_silent(options):
    assert train(**options) == []
