"""The watcher of running statistics that are not finite."""

import copy
import linecache
from contextlib import nullcontext

import pytest
import torch
from torch import nn

import bugbook
from bugbook import fixes

BUG = "batch_norm_overflow"
pytestmark = pytest.mark.filterwarnings("ignore:Undid an inf")


def new_model(**options):
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4, **options), nn.Linear(4, 1))


def train(model, overflows=(2,), block=nullcontext, scale=4.0, fused=False):
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=scale or 1, enabled=bool(scale))
    for step in range(8):
        with block(model):
            x = torch.randn(8, 4) * (1e6 if step in overflows else 1)
            with torch.autocast("cpu", torch.float16):
                loss = model(x).float().square().mean()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()


def hits_of(program):
    with bugbook.audit() as audit:
        program()
    assert BUG not in audit.not_watched
    return [hit for hit in audit.hits if hit.bug == BUG]


def test_a_model_from_before_the_audit_is_a_hit_at_the_step():
    model = new_model()
    (hit,) = hits_of(lambda: train(model))
    assert linecache.getline(hit.file, hit.line).strip() == "scaler.step(optimizer)"
    assert "4 channels in 1 of" in hit.seen
    assert "before the optimizer's step 3." in hit.seen


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda: train(new_model(affine=False), fused=True), id="fused"),
        pytest.param(lambda: train(copy.deepcopy(new_model())), id="copied"),
        pytest.param(lambda: train(torch.compile(new_model(), backend="aot_eager")), id="compiled"),
    ],
)
def test_other_models_are_hits(program):
    assert len(hits_of(program)) == 1


def beside_an_idle_model():
    idle = new_model()
    idle(torch.full((2, 4), torch.nan))
    train(new_model(), overflows=())


def frozen():
    model = new_model()
    model[1].eval()
    train(model)


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda: train(new_model(), (), scale=2.0**20), id="only gradients overflow"),
        pytest.param(lambda: train(new_model(), scale=None), id="the weights diverge"),
        pytest.param(lambda: train(new_model(track_running_stats=False)), id="no statistics"),
        pytest.param(
            lambda: train(new_model(), (2, 3, 5), fixes.keep_statistics_finite, fused=True),
            id="undone after a fused step",
        ),
        beside_an_idle_model,
        frozen,
    ],
)
def test_near_misses_are_silent(program):
    assert hits_of(program) == []


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_watched_layer_can_still_be_scripted():
    with bugbook.audit():
        scripted = torch.jit.script(copy.deepcopy(new_model()))
        assert scripted(torch.randn(8, 4)).shape == (8, 1)
