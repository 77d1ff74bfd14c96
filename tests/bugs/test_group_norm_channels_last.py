import itertools

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_like

from bugbook.bugs.group_norm_channels_last.fix import GroupNorm, group_norm


def script(module):
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    return torch.jit.script(module)


def trace(norm):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no TorchScript")
    return torch.jit.trace(norm, torch.ones(2, 4, 8, 8))  # contiguous, unlike what it will get


def channels_last(batch, channels, *pixels, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(batch, *pixels, channels, generator=generator).movedim(-1, 1)


def both_passes(function, x, groups):
    weight, bias = torch.linspace(0.5, 2, 2 * x.size(1)).to(x).view(2, -1)
    inputs = [tensor.detach().requires_grad_() for tensor in (x, weight, bias)]
    result = function(inputs[0], groups, *inputs[1:])
    return result, *torch.autograd.grad(result, inputs, channels_last(*x.shape, seed=1).to(x))


@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        ((2, 8, 9, 9), 2),
        ((2, 6, 64, 64), 6),
        ((2, 4, 8, 16, 16), 1),
        ((1, 4, 300, 300), 2),
        ((2, 1, 64, 64), 1),
        ((2, 1, 300, 300), 1),
        ((2, 1, 16, 16, 16), 1),
    ],
)
@pytest.mark.parametrize("cropped", [False, True])
def test_result_and_gradients_match_float64_on_the_cpu(shape, groups, cropped):
    x = 300 + channels_last(*shape)
    x[0] -= 500  # a mean for each sample
    x = x[..., cropped:]
    ours = both_passes(group_norm, x, groups)
    exact = both_passes(F.group_norm, x.double().contiguous(), groups)
    for value, reference in zip(ours, exact, strict=True):
        assert (value - reference).abs().max() < 1e-3 * reference.abs().max()
    assert ours[0].is_contiguous(
        memory_format=[torch.channels_last, torch.channels_last_3d][x.ndim - 4]
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves(dtype):
    x = (100 + channels_last(2, 8, 64, 64)).to(dtype)
    exact = F.group_norm(x.double(), 2).to(dtype)
    torch.testing.assert_close(group_norm(x, 2), exact, rtol=2e-2, atol=2e-2)


def test_second_derivatives():
    x = channels_last(2, 4, 2, 3).double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: group_norm(x, 2), x, fast_mode=True)


def test_the_module_loads_a_state_dict_of_torch():
    theirs, ours = torch.nn.GroupNorm(2, 4, 0.1).to(DEVICE), GroupNorm(2, 4, 0.1).to(DEVICE)
    torch.nn.init.constant_(theirs.bias, 3)
    ours.load_state_dict(theirs.state_dict())
    x = channels_last(2, 4, 5, 5).to(DEVICE)
    torch.testing.assert_close(ours(x), theirs(x))


def test_other_calls_and_bad_input_are_as_in_torch():
    x = channels_last(2, 4, 5, 5).to(DEVICE)
    with_nan = x.clone()
    with_nan[0, 0, 0, 0] = torch.nan
    for args in [
        (x.contiguous(), 2),
        (x[..., 0], 2),
        (x[:0], 2),
        (with_nan, 2),
        (x, 3),
        (x, 2, x.new_ones(3)),
        (x.long(), 2),
        (x[0, 0, 0], 1),
    ]:
        assert_like(group_norm, F.group_norm, *args, tolerance=1e-5)


def test_a_flat_background_does_not_make_the_sums_drift():
    x = 0.7 * (channels_last(2, 4, 256, 256) > -2.3)
    assert (group_norm(x, 1) - F.group_norm(x.double(), 1)).abs().max() < 1e-4


def test_one_pixel_of_many_channels():
    x = 300 + channels_last(2, 4096, 1, 1)
    assert (group_norm(x, 1) - F.group_norm(x.double(), 1)).abs().max() < 1e-3


@pytest.mark.parametrize("order", itertools.permutations(range(4)))
def test_the_result_has_torchs_layout(order):
    x = channels_last(4, 4, 4, 4).permute(order)
    for view in (x, x[..., ::2], x[:, :1].expand_as(x)):
        assert group_norm(view, 2).stride() == F.group_norm(view, 2).stride()


@pytest.mark.filterwarnings("ignore")  # that TorchScript is deprecated
@pytest.mark.parametrize(
    "convert",
    [
        script,
        torch.fx.symbolic_trace,
        trace,
        lambda norm: lambda x: torch.vmap(norm)(x[None])[0],
    ],
)
def test_it_stays_right_when_converted(convert):
    x = 300 + channels_last(2, 4, 64, 64)
    result = convert(GroupNorm(2, 4))(x).relu_()
    assert (result - F.group_norm(x.double(), 2).relu()).abs().max() < 1e-3
