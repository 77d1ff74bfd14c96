"""Inductor's lite mode has the bug, and needs no C++ compiler."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE
from torch._dynamo.utils import counters

from bugbook.bugs.compile_stale_float import fix

if torch.__version__ < "2.10":
    pytest.skip("Inductor's lite mode came with torch 2.10", allow_module_level=True)


@pytest.fixture(autouse=True)
def _nothing_compiled_yet():
    from torch._inductor.utils import fresh_cache

    torch.compiler.reset()
    counters.clear()
    with fresh_cache(), torch._inductor.config.patch(compile_threads=1):
        yield
    torch.compiler.reset()


def loss(x, scale):
    return F.huber_loss(x, torch.zeros_like(x), delta=scale / 2) / scale


class Scale(torch.nn.Module):
    def forward(self, x):
        return x * 2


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


def test_a_backend_that_hands_on_to_inductor_is_right_too():
    def backend(graph, inputs, mode):
        patches = torch._inductor.list_mode_options(mode)
        return torch._dynamo.lookup_backend("inductor")(graph, inputs, config_patches=patches)

    compiled, x = fix.compile(loss, backend=backend, mode="lite", dynamic=True), torch.ones(1) * 9
    torch.testing.assert_close([compiled(x, s) for s in (8.0, 2.0)], [loss(x, 8.0), loss(x, 2.0)])


def test_layers_share_a_graph_and_can_be_copied():
    layers = [fix.compile(backend="eager")(Scale()) for _ in range(3)]
    layers += [copy.deepcopy(layers[0]), pickle.loads(pickle.dumps(layers[0]))]
    assert [layer(torch.ones(())).item() for layer in layers] == [2] * 5
    assert counters["stats"]["unique_graphs"] == 1


def test_an_option_of_dynamo_reaches_it():
    calls = []
    options = {"guard_filter_fn": lambda guards: calls.append(1) or [True] * len(guards)}
    fix.compile(loss, backend="eager", options=options)(torch.ones(2), 2.0)
    assert calls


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
