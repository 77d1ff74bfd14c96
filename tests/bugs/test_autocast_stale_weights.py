import copy

import pytest
import torch
from support import DEVICE
from torch import nn

from bugbook.bugs.autocast_stale_weights.fix import autocast

HALF = torch.float16 if DEVICE.type == "cuda" else torch.bfloat16


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return nn.Linear(8, 8, device=DEVICE)


def under_inference_mode(layer):
    with torch.inference_mode():
        layer.weight.add_(1)


WRITES = {
    "step": lambda layer: torch.optim.SGD(layer.parameters(), lr=1).step(),
    "fused step": lambda layer: torch.optim.Adam(layer.parameters(), lr=1, fused=True).step(),
    "load_state_dict": lambda layer: layer.load_state_dict(nn.Linear(8, 8).state_dict()),
    "init": lambda layer: nn.init.ones_(layer.weight),
    "constant_": lambda layer: nn.init.constant_(layer.weight, 2),
    "reset_parameters": lambda layer: layer.reset_parameters(),
    "frozen": lambda layer: layer.weight.requires_grad_(False).fill_(2).requires_grad_(),
    "inference_mode": under_inference_mode,
    "data": lambda layer: layer.weight.data.add_(1),
    "new data": lambda layer: setattr(layer.weight, "data", torch.ones_like(layer.weight)),
    "detach": lambda layer: layer.weight.detach().add_(1),
}


@pytest.mark.parametrize("write", WRITES)
def test_the_pass_after_a_write_has_the_values_and_gradients_of_float64(layer, write):
    x = torch.rand(4, 8, device=DEVICE)
    layer(x).sum().backward()
    with autocast(DEVICE.type, HALF):
        before = layer(x)
        WRITES[write](layer)
        after = layer(x)
    assert after.dtype == HALF
    assert not torch.equal(after, before)

    exact = copy.deepcopy(layer).double()
    ours, expected = (
        [out, *torch.autograd.grad(out.square().mean(), model.parameters())]
        for out, model in ((after, layer), (exact(x.double()), exact))
    )
    torch.testing.assert_close(ours, expected, rtol=0.03, atol=0.03, check_dtype=False)


def test_a_step_in_a_gradient_hook_is_seen(layer):
    x, optimizer = torch.ones(4, 8, device=DEVICE), torch.optim.SGD([layer.weight], lr=1)
    layer.weight.register_post_accumulate_grad_hook(lambda _: optimizer.step())
    with autocast(DEVICE.type, HALF):
        layer(x).sum().backward()
        after = layer(x)
    torch.testing.assert_close(after.float(), layer(x), rtol=0.02, atol=0)


def test_one_object_serves_twice_and_as_a_decorator_with_the_cache_off(layer):
    block = autocast(device_type=DEVICE.type, dtype=HALF, enabled=True, cache_enabled=True)
    for _ in range(2):
        with block, torch.autocast(DEVICE.type, HALF):
            assert not torch.is_autocast_cache_enabled()
    assert copy.deepcopy(block)(layer.forward)(layer.weight).dtype == HALF


def test_it_compiles_without_a_graph_break(layer):
    @torch.compile(backend="eager", fullgraph=True)
    def run(x):
        with autocast(DEVICE.type, HALF):
            return layer(x)

    assert run(torch.ones(4, 8, device=DEVICE)).dtype == HALF


@pytest.mark.parametrize("device_type", ["nowhere", DEVICE])
def test_bad_input_is_refused_as_by_torch(device_type):
    with pytest.raises((RuntimeError, ValueError), match="device"):
        autocast(device_type)
