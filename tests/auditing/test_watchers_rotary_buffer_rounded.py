"""The watcher of rotary frequencies that a cast has rounded."""

import linecache

import pytest
import torch
from torch import nn

import bugbook
from bugbook import fixes


def frequencies():
    return 10000 ** -(torch.arange(32) / 32)


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rates", frequencies(), persistent=False)
        self.register_buffer("table", torch.outer(torch.arange(1024), self.rates).cos())
        self.norm = nn.BatchNorm1d(32)


def outer(model, t):
    return torch.outer(t, model.rates.float()).cos()


def doubled(model, t):
    angles = (model.rates[None, :, None].float() @ t[None, None]).transpose(1, 2)
    return torch.cat([angles, angles], -1).cos()


USES = {
    "outer": outer,
    "doubled": doubled,
    "complex": lambda model, t: torch.polar(torch.ones(1), t[:, None] * model.rates),
    "scaled positions": lambda model, t: outer(model, t / 3),
    "16-bit angles": lambda model, t: torch.outer(t.bfloat16(), model.rates.bfloat16()).cos(),
    "decoding": lambda model, t: [outer(model, position) for position in t.split(1)],
    "a longer batch later": lambda model, t: [outer(model, x) for x in [t[:4]] * 20 + [t]],
}


def hits_of(cast, use=outer, length=1024):
    with bugbook.audit() as audit:
        model = cast(nn.Sequential(Rotary(), Rotary()))
        for layer in [*model] * 2:
            use(layer, torch.arange(length).float())
    assert "failed" not in str(audit.not_watched.get("rotary_buffer_rounded"))
    return [hit for hit in audit.hits if hit.bug == "rotary_buffer_rounded"]


@pytest.mark.parametrize("use", USES)
def test_it_is_a_hit_at_the_cast(use):
    (hit,) = hits_of(lambda model: model.to(torch.bfloat16), USES[use])
    assert "model.to(torch.bfloat16)" in linecache.getline(hit.file, hit.line)
    assert "Rotary.rates to torch.bfloat16" in hit.seen


def test_the_harm_is_measured_and_a_cast_back_is_no_cure():
    (hit,) = hits_of(lambda model: model.half().float())
    error = 1023 * (frequencies().half() - frequencies()).abs().max()
    assert f"position 1,023 was off by {error:.2g} radians" in hit.seen


def restored(model):
    for layer in model.bfloat16():
        layer.rates = frequencies()
    return model


def test_a_cured_model_is_not_blamed_for_another():
    def both(model):
        model.cured = [restored(nn.Sequential(Rotary()))]
        return model.to(torch.bfloat16)

    (hit,) = hits_of(both)
    assert hit.calls == 1
    assert "model.to(torch.bfloat16)" in linecache.getline(hit.file, hit.line)


@pytest.mark.parametrize(
    "options",
    [
        {"cast": nn.Module.double},
        {"cast": restored},
        {"cast": restored, "use": doubled},
        {"cast": lambda model: fixes.keep_dtype(model, "rates").bfloat16()},
        {"use": lambda model, t: torch.full((len(t), 32), torch.inf).cos()},
        {"length": 8},
        {"length": 0},
        {"use": lambda model, t: model.table[: len(t)] * 2},
        {"use": lambda model, t: torch.outer(t, frequencies()).cos()},
        {
            "use": lambda model, t: [
                x.cos() for x in (t, t[0], t.long(), t * torch.nan, (t + 1) * torch.inf)
            ]
        },
        {"use": lambda model, t: (torch.randn(len(t), 64) * 1000).bfloat16().cos()},
    ],
)
def test_near_misses_are_silent(options):
    assert hits_of(**{"cast": nn.Module.bfloat16, **options}) == []
