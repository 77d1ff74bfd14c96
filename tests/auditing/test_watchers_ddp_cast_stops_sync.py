"""The watcher of parameters that have lost DDP's hook."""

import copy
import linecache

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import bugbook
from bugbook import fixes


@pytest.fixture(autouse=True)
def _one_rank_that_claims_a_second(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = dist.FileStore(str(tmp_path / "store"), 1)
    dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    monkeypatch.setattr(dist, "get_world_size", lambda group=None: 2)
    yield
    dist.destroy_process_group()


def wrap(model):
    return DistributedDataParallel(model)


def hits_of(change, later_steps=4):
    with bugbook.audit() as audit:
        ddp = first = wrap(nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1)).double().float())
        for step in range(2 + later_steps):
            ddp(torch.ones(2)).backward()
            if step == 1 and isinstance(changed := change(first), nn.Module):
                ddp = changed
    assert "failed" not in str(audit.not_watched.get("ddp_cast_stops_sync"))
    return audit.hits


def cast(ddp):
    ddp.module.half()
    ddp.module.float()


def cast_while_frozen(ddp):
    ddp.requires_grad_(False).half().float().requires_grad_()


def assigned(ddp):
    ddp.load_state_dict(copy.deepcopy(ddp.state_dict()), assign=True)


def by_hand(ddp):
    for parameter in ddp.parameters():
        for dtype in (torch.float64, torch.float32):
            parameter.data = parameter.data.to(dtype)


@pytest.mark.parametrize(
    ("change", "source"),
    [
        (cast, "half()"),
        (torch.no_grad()(cast), "half()"),
        (assigned, "assign=True"),
        (by_hand, "ddp(torch.ones(2))"),
        (cast_while_frozen, "ddp(torch.ones(2))"),
    ],
)
def test_it_is_a_hit_for_each_later_backward_pass(change, source):
    (hit,) = hits_of(change)
    assert (hit.bug, hit.calls) == ("ddp_cast_stops_sync", 4)
    assert source in linecache.getline(hit.file, hit.line)
    assert "4 of 4 parameters (13 elements)" in hit.seen


def test_a_single_rank_has_nothing_to_average(monkeypatch):
    monkeypatch.setattr(dist, "get_world_size", lambda group=None: 1)
    assert hits_of(cast) == []


def test_a_compiled_wrapper_is_watched_too():
    (hit,) = hits_of(lambda ddp: torch.compile(ddp.half().float(), backend="aot_eager"))
    assert "4 of 4 parameters" in hit.seen


def evaluated(ddp):
    x = torch.ones(2).double().requires_grad_()
    torch.autograd.grad(ddp.double()(x), x)
    nn.Linear(1, 1)(torch.ones(1)).backward()


@pytest.mark.parametrize(
    ("change", "later_steps"),
    [
        (lambda ddp: ddp.to("cpu", torch.float32), 4),
        (lambda ddp: ddp.load_state_dict(ddp.state_dict()), 4),
        (lambda ddp: copy.deepcopy(ddp.module).half() and None, 4),
        (lambda ddp: fixes.guard_ddp(wrap(ddp.module.half().float())), 4),
        (torch.inference_mode()(lambda ddp: ddp.float()), 4),
        (cast, 0),
        (evaluated, 0),
    ],
)
def test_near_misses_are_silent(change, later_steps):
    assert hits_of(change, later_steps) == []
