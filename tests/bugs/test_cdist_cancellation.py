import pytest
import torch
from support import DEVICE, assert_like

from bugbook.bugs.cdist_cancellation.fix import cdist


def two_cities(*shape, seed):
    """No single shift brings both near the origin."""
    points = 0.05 * torch.rand(shape, generator=torch.Generator().manual_seed(seed)) + 48.8
    points[..., ::2, :] -= 82.7
    return points.to(DEVICE).requires_grad_()


def exact(x, y):
    return (x.double().unsqueeze(-2) - y.double().unsqueeze(-3)).norm(dim=-1)


@pytest.mark.parametrize(
    "shapes",
    [((26, 2), (8, 2)), ((1, 3), (26, 3)), ((300, 4), (400, 4)), ((2, 1, 30, 3), (3, 5, 3))],
)
def test_distances_and_gradients_match_float64(shapes):
    x, y = (two_cities(*shape, seed=seed) for seed, shape in enumerate(shapes))
    ours, reference = cdist(x, y), exact(x, y).float()
    torch.testing.assert_close(ours, reference, rtol=1e-5, atol=1e-8)
    grad = torch.randn(ours.shape, generator=torch.Generator().manual_seed(2)).to(DEVICE)
    gradients = (torch.autograd.grad(result, (x, y), grad) for result in (ours, reference))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_a_point_is_at_itself_and_pulls_nothing():
    x = two_cities(40, 3, seed=0)
    ours = cdist(x, x)
    assert ours.diagonal().max() < 48.8 * torch.finfo().eps
    gradients = (torch.autograd.grad(result.sum(), x) for result in (ours, exact(x, x)))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_second_derivatives():
    x, y = two_cities(30, 3, seed=0), two_cities(4, 3, seed=1)

    def second(distances):
        (first,) = torch.autograd.grad(distances(x, y).sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)

    torch.testing.assert_close(second(cdist), second(exact), rtol=1e-2, atol=0.5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_keep_their_dtype_except_under_autocast(dtype):
    x, y = (10 * two_cities(30, 3, seed=seed).to(dtype) for seed in (0, 1))
    torch.testing.assert_close(cdist(x, y), exact(x, y).to(dtype))
    with torch.autocast(DEVICE.type, dtype):
        torch.testing.assert_close(cdist(x, y.float()), exact(x, y).float())


def test_other_calls_and_bad_input_are_as_in_torch():
    x, y = torch.randn(2, 30, 3, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    with_nan = y.clone()
    with_nan[3] = torch.nan
    for args in [
        (x, y, 1.0),
        (x, y, 2.0, "donot_use_mm_for_euclid_dist"),
        (x[:3], y[:3], 2.0, "use_mm_for_euclid_dist"),
        (x.double(), y.double()),
        (x, with_nan),
        (x, y[:0]),
        (x[:, :0], y[:, :0]),
        (x, y[0]),
        (x, y[:, :2]),
        (x, y.double()),
        (x.long(), y.long()),
        (x.expand(2, -1, -1), y.expand(3, -1, -1)),
    ]:
        assert_like(cdist, torch.cdist, *args, tolerance=1e-4)
    with pytest.raises(ValueError, match="compute_mode"):
        cdist(x, y, compute_mode="fast")
