"""Inductor's lite mode has the bug, and needs no C++ compiler."""

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache

from bugbook.bugs.compile_stale_float import fix


@pytest.fixture(autouse=True)
def _nothing_compiled_yet():
    torch.compiler.reset()
    counters.clear()
    with fresh_cache(), torch._inductor.config.patch(compile_threads=1):
        yield
    torch.compiler.reset()


def loss(x, scale):
    return F.huber_loss(x, torch.zeros_like(x), delta=scale / 2) / scale


def both_passes(function, scale, dtype=torch.float32):
    x = torch.linspace(-4, 4, 9, dtype=dtype, device=DEVICE, requires_grad=True)
    value = function(x, scale)
    return value.float(), torch.autograd.grad(value, x)[0].float()


def test_values_and_gradients_match_float64_even_with_a_spoilt_cache():
    both_passes(torch.compile(loss, mode="lite", dynamic=True), 8.0)
    assert counters["aot_autograd"]["autograd_cache_saved"]
    compiled = fix.compile(loss, mode="lite", dynamic=True, fullgraph=True)
    for scale in (3.0, 0.5):
        expected = both_passes(loss, scale, torch.float64)
        torch.testing.assert_close(both_passes(compiled, scale), expected)


def test_a_float_in_arithmetic_still_compiles_once():
    compiled, x = fix.compile(lambda x, s: x * s, mode="lite", dynamic=True), torch.ones(2)
    assert [compiled(x, s)[0].item() for s in (2.0, 3.0, 4.0)] == [2, 3, 4]
    assert counters["stats"]["unique_graphs"] == 1


def test_other_graphs_keep_the_cache():
    for _ in range(2):
        torch.compiler.reset()
        assert fix.compile(mode="lite")(lambda x: x + x)(torch.ones(())) == 2
    assert counters["aot_autograd"]["autograd_cache_hit"] == 1


def test_other_backends_are_passed_on():
    graphs = []
    fix.compile(loss, backend=lambda graph, _: graphs.append(graph) or graph)(torch.ones(2), 2.0)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mode": "lite", "options": {}}, "not both"),
        ({"mode": "fast"}, "Unrecognized mode"),
        ({"options": {"fast": True}}, "Unexpected optimization option"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(RuntimeError, match=message):
        fix.compile(loss, **arguments)


def test_it_refuses_a_cache_that_is_forced_on(monkeypatch):
    setting = torch._functorch.config._config["enable_autograd_cache"]
    monkeypatch.setattr(setting, "env_value_force", True)  # read from the environment on import
    with pytest.raises(Exception, match="unset TORCHINDUCTOR_AUTOGRAD_CACHE"):
        fix.compile(loss, mode="lite", dynamic=True)(torch.ones(2), 2.0)
