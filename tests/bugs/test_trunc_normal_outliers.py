import math

import pytest
import torch
from support import DEVICE, FLOATS
from torch import nn

from bugbook.bugs.trunc_normal_outliers import fix
from bugbook.catalog import discovery, workarounds

(BUG,) = (bug for bug in discovery.built_in().all_bugs() if bug.id == "trunc_normal_outliers")
CARD = {"torch": torch}
exec(workarounds.lines_of(BUG), CARD)


@pytest.fixture(params=[fix.trunc_normal_, CARD["trunc_normal_"]], ids=["fix", "workaround"])
def init(request):
    torch.manual_seed(0)
    return request.param


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device=DEVICE)


def assert_distributed(x, mean, std, a, b):
    """Compare some quantiles with the exact ones, to within sampling error and rounding."""
    shares = torch.tensor([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99], dtype=torch.float64)
    low, high = torch.special.ndtr((torch.tensor([a, b], dtype=torch.float64) - mean) / std)
    exact = mean + std * torch.special.ndtri(low + shares * (high - low))
    found = x.double().cpu().quantile(shares)
    atol = 0.01 * (exact[-1] - exact[0]).item()
    torch.testing.assert_close(found, exact, rtol=torch.finfo(x.dtype).eps, atol=atol)
    assert a <= x.min() <= x.max() <= b


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "arguments",
    [
        (0, 0.02, -2, 2),
        (0, 0.02, -0.04, 0.04),
        (0, 1, -2, 2),
        (1, 0.1, -math.inf, math.inf),
        (0, 0.02, 0, 2),
        (0, 1, -0.1, 0.2),
    ],
)
def test_it_has_the_distribution_and_no_outlier(init, dtype, arguments):
    x = init(empty(2**16, dtype=dtype), *arguments)
    assert x.dtype == dtype
    assert_distributed(x, *arguments)
    assert (x.double() - arguments[0]).abs().max() < 6.1 * arguments[1]


@pytest.mark.filterwarnings("ignore:mean is more than 2 std")
@pytest.mark.parametrize("bounds", [(1, math.inf), (-100, -1), (3, 4)])
def test_bounds_that_exclude_the_mean(bounds):
    torch.manual_seed(0)
    assert_distributed(fix.trunc_normal_(empty(2**16), 0, 1, *bounds), 0, 1, *bounds)
    with pytest.raises(AssertionError):
        CARD["trunc_normal_"](empty(4), 0, 1, *bounds)


@pytest.mark.parametrize("arguments", [(0, 1, -9, -6), (0, 1, 4, 9), (5, 0.02)])
def test_bounds_far_out_in_a_tail_are_refused(init, arguments):
    with pytest.raises((ValueError, AssertionError)):
        init(empty(4), *arguments)


def test_the_lowest_float32_draw_is_no_outlier(init, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "uniform_", lambda x, low, high, **_: x.fill_(low))
    assert init(empty(4, dtype=torch.float32), std=0.02).min() > -0.121


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_seed_gives_torchs_float32_values_and_spares_the_global_generator(init, dtype):
    state = torch.get_rng_state()
    ours, theirs = (
        draw(empty(99, dtype=kind), std=0.02, generator=torch.Generator(DEVICE).manual_seed(1))
        for draw, kind in ((init, dtype), (nn.init.trunc_normal_, torch.float32))
    )
    assert torch.equal(ours, theirs.to(dtype))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_it_fills_a_parameter_or_its_view_in_place(init, dtype):
    weight = nn.Parameter(empty(8, 8, dtype=dtype).fill_(9))
    init(weight[:, ::2], std=0.02)
    assert (weight == 9).sum(0).tolist() == [0, 8] * 4
    address = weight.data_ptr()
    assert init(weight, std=0.02) is weight
    assert (weight.is_leaf, weight.requires_grad, weight.data_ptr()) == (True, True, address)
    assert weight.abs().max() < 1


def test_odd_tensors_and_modes(init):
    for x in (empty(0, 3), empty(), empty(3).to("meta")):
        assert init(x) is x
    with torch.inference_mode(), torch.autocast("cpu"):
        assert init(empty(999).fill_(math.nan), std=0.02).abs().max() < 1


def test_a_sharded_weight(init, monkeypatch):
    from torch.distributed._tensor import DeviceMesh, Shard, distribute_tensor

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        weight = distribute_tensor(empty(2**16).cpu(), DeviceMesh("cpu", [0]), [Shard(0)])
        assert_distributed(init(nn.Parameter(weight), std=0.02).to_local().detach(), 0, 0.02, -2, 2)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("std", [0, -1, math.nan])
def test_a_std_that_is_not_positive_is_refused(init, std):
    with pytest.raises((ValueError, AssertionError)):
        init(empty(4), std=std)


def test_integers_and_reversed_bounds_are_refused(init):
    with pytest.raises(RuntimeError):
        init(empty(4, dtype=torch.int64))
    with pytest.raises((RuntimeError, AssertionError)):
        init(empty(4), a=1, b=-1)
