import copy

import pytest
import torch
from support import DEVICE
from torch import nn

from bugbook.bugs.autocast_stale_cache.fix import autocast
from bugbook.measure.operators import profiled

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


def test_only_calls_with_gradients_share_a_copy(layer):
    x = torch.ones(4, 8, dtype=HALF, device=DEVICE)

    @autocast(DEVICE.type, HALF)
    def run(modes):
        for grad in modes:
            with torch.set_grad_enabled(grad):
                assert layer(x).requires_grad == grad

    def casts(*modes):
        return sum(event.name() == "aten::_to_copy" for event in profiled(lambda: run(modes)))

    assert casts(True, True, True) == casts(True) < casts(False, True)


@pytest.mark.parametrize("device_type", ["nowhere", DEVICE])
def test_bad_input_is_refused_as_by_torch(device_type):
    with pytest.raises((RuntimeError, ValueError), match="device"), autocast(device_type):
        pass


def test_an_error_leaves_nothing_behind(layer):
    with pytest.raises(RuntimeError, match="shapes"), autocast(DEVICE.type, HALF):
        layer(torch.ones(4, 7, device=DEVICE))
    assert not torch.is_autocast_enabled(DEVICE.type)
    assert not torch.overrides.has_torch_function([layer.weight])
