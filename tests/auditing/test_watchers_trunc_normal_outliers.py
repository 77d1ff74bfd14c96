"""The watcher of trunc_normal_'s outliers, on a copy of the method that every release can run."""

import copy
import linecache
import math

import pytest
import torch
from torch import nn

import bugbook
from bugbook import fixes


@torch.no_grad()
def old_way(weight, std=0.02, bound=2):
    edge = math.erf(bound / std / math.sqrt(2))
    weight.uniform_(-edge, edge).erfinv_().mul_(std * math.sqrt(2)).clamp_(min=-bound, max=bound)


def train(init, then=lambda model: model, dtype=torch.bfloat16):
    torch.manual_seed(0)
    with bugbook.audit() as audit:
        model = nn.Sequential(*(nn.Linear(256, 256, dtype=dtype) for _ in range(2)))
        for layer in model:
            init(layer.weight)
        optimizer = torch.optim.SGD(then(model).parameters())
        for _ in range(3):
            optimizer.step()
    assert "failed" not in str(audit.not_watched.get("trunc_normal_outliers"))
    return audit.hits


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("then", [nn.Module.train, nn.Module.float, copy.deepcopy])
@pytest.mark.parametrize("init", [old_way, lambda weight: old_way(weight.data)])
def test_outliers_that_reach_training_are_a_hit_at_the_draw(init, then, dtype):
    (hit,) = train(init, then, dtype)
    assert (hit.bug, hit.file, hit.calls) == ("trunc_normal_outliers", __file__, 2)
    assert "erfinv_" in linecache.getline(hit.file, hit.line)
    assert "of 65,536 weights were set to -2" in hit.seen


def test_torchs_own_is_a_hit_only_before_its_fix():
    hits = train(lambda weight: nn.init.trunc_normal_(weight, std=0.02))
    assert len(hits) == (torch.__version__ < (2, 12))


def load_a_checkpoint(model):
    model.load_state_dict({name: torch.ones_like(p) for name, p in model.state_dict().items()})
    return model


@pytest.mark.parametrize(
    "options",
    [
        {"init": old_way, "then": load_a_checkpoint},
        {"init": old_way, "dtype": torch.float32},
        {"init": lambda weight: old_way(weight, bound=0.04)},
        {"init": lambda weight: old_way(weight, bound=0.12)},
        {"init": lambda weight: old_way(weight, std=1)},
        {"init": lambda weight: old_way(torch.empty_like(weight))},
        {"init": lambda weight: old_way(weight[:0])},
        {"init": lambda weight: weight.data.fill_(-math.inf).clamp_(min=-2)},
        {"init": lambda weight: fixes.trunc_normal_(weight, std=0.02)},
    ],
)
def test_near_misses_are_silent(options):
    assert train(**options) == []
