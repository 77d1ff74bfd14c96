"""The watcher of tied weights that a call has split."""

import linecache

import pytest
import torch
from torch import nn

import bugbook
from bugbook import fixes


def build(device="cpu", tied=True):
    with torch.device(device):
        model = nn.Sequential(nn.Embedding(10, 4), nn.LayerNorm(4), nn.Linear(4, 10, bias=False))
    if tied:
        model[2].weight = model[0].weight
    return model


def saved():
    return build().state_dict()


def emptied(model):
    model.to_empty(device="cpu")
    model.load_state_dict(saved())


def assigned(model):
    model.load_state_dict(saved(), assign=True)


def half_loaded(model):
    nn.init.zeros_(model.to_empty(device="cpu")[2].weight)
    model.load_state_dict({k: v for k, v in saved().items() if k != "2.weight"}, strict=False)


def retied(model):
    model[2].weight = model[0].weight


def untied_on_purpose(model):
    model[2].weight = nn.Parameter(model[2].weight.detach() * 2)


def frozen(model):
    model.requires_grad_(False)[1].requires_grad_()


def hits_of(*calls, train=True, **options):
    with bugbook.audit() as audit:
        model = build(**{"device": "meta", **options})
        for call in calls:
            call(model)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            loss = model(torch.arange(5)).square().mean()
            if train:
                loss.backward()
                optimizer.step()
    assert "failed" not in str(audit.not_watched.get("meta_unties_weights"))
    return audit.hits


@pytest.mark.parametrize(
    ("calls", "train", "source"),
    [
        ([emptied], True, "to_empty"),
        ([assigned], True, "assign=True"),
        ([emptied, assigned, nn.Module.double], True, "to_empty"),
        ([half_loaded], False, "to_empty"),
    ],
)
def test_it_is_a_hit_at_the_call_that_split_them(calls, train, source):
    (hit,) = hits_of(*calls, train=train)
    assert (hit.bug, hit.calls) == ("meta_unties_weights", 1)
    assert source in linecache.getline(hit.file, hit.line)
    assert "0.weight and 2.weight, which added 40 parameters" in hit.seen


def test_a_move_to_the_meta_device_splits_them_too():
    (hit,) = hits_of(lambda model: model.to("meta"), emptied, device="cpu")
    assert 'model.to("meta")' in linecache.getline(hit.file, hit.line)


@pytest.mark.parametrize(
    ("calls", "options"),
    [
        ([emptied, retied], {}),
        ([assigned, retied], {}),
        ([half_loaded, retied], {}),
        ([emptied, untied_on_purpose], {}),
        ([emptied, frozen], {}),
        ([emptied], {"train": False}),
        ([assigned], {"train": False}),
        ([emptied], {"tied": False}),
        ([emptied], {"device": "cpu"}),
        ([lambda model: fixes.load_state_dict(model, saved(), assign=True)], {}),
        ([lambda model: fixes.to_empty(model, device="cpu").load_state_dict(saved())], {}),
    ],
)
def test_near_misses_are_silent(calls, options):
    assert hits_of(*calls, **options) == []


def test_it_does_not_keep_torch_from_swapping_the_halves():
    def swap(model):
        torch.utils.swap_tensors(model[0].weight, nn.Parameter(model[2].weight.detach().clone()))

    assert hits_of(emptied, swap, train=False) == []
