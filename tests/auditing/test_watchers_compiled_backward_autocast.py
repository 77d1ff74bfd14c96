"""The watcher of a float32 block whose backward pass is compiled under autocast."""

import linecache
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch import nn

import bugbook
from bugbook import fixes

amp = partial(torch.autocast, "cpu")


class Model(nn.Module):
    def __init__(self, block, protects):
        super().__init__()
        self.body, self.head = nn.Linear(12, 12), nn.Linear(12, 12)
        self.block, self.protects = block, protects

    def forward(self, x):
        x = self.body(x)
        with torch.autocast("cpu", enabled=not self.protects):
            return self.block(self, x.float())


def linear(model, x):
    return model.head(x)


def train(block=linear, protects=True, forward=amp, backward=nullcontext, **options):
    torch.compiler.reset()
    with bugbook.audit() as audit:
        model = torch.compile(Model(block, protects), **{"backend": "aot_eager", **options})
        for _ in range(2):
            with forward():
                loss = model(torch.ones(5, 12)).sum()
            with backward():
                loss.backward()
    assert "failed" not in str(audit.not_watched.get("compiled_backward_autocast"))
    return [hit for hit in audit.hits if hit.bug == "compiled_backward_autocast"]


@pytest.mark.parametrize(
    ("block", "options"),
    [
        (linear, {}),
        (lambda model, x: x @ model.head.weight, {"dynamic": True}),
        (lambda model, x: x.matmul(other=model.head.weight), {}),
        (lambda model, x: torch.einsum("bi,oi->bo", [x, model.head.weight]), {}),
        (lambda model, x: fixes.checkpoint(linear, model, x), {}),
    ],
)
def test_a_float32_product_is_a_hit_at_its_line(block, options):
    (hit,) = train(block, **options)
    assert hit.file == __file__
    assert "model.head" in linecache.getline(hit.file, hit.line)
    assert "compiled in bfloat16" in hit.seen


def test_float16_is_said_to_overflow():
    (hit,) = train(forward=partial(amp, torch.float16))
    assert "infinite past 65,504" in hit.seen


@pytest.mark.slow
def test_code_from_inductors_cache_is_a_hit_too():
    assert [len(train(backend="inductor")) for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(
    "options",
    [
        {"protects": False},
        {"forward": nullcontext},
        {"backward": amp},
        {"backend": "eager"},
        {"backend": fixes.AmpBackend("aot_eager")},
        {"block": lambda model, x: x.softmax(-1)},
        {"block": lambda model, x: x * (x.detach() @ torch.ones(12, 12)).cos()},  # as in RoPE
        {"block": lambda model, x: torch.einsum("bi,i->bi", x, model.head.bias)},
        {"block": lambda model, x: x.double() @ model.head.weight.double()},
    ],
)
def test_near_misses_are_silent(options):
    assert train(**options) == []
