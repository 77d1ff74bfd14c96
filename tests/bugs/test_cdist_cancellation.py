import pytest
import torch
from support import DEVICE, assert_like

from bugbook.bugs.cdist_cancellation.fix import cdist
from bugbook.measure.memory import peak_bytes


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
    assert ours.diagonal().max() == 0
    gradients = (torch.autograd.grad(result.sum(), x) for result in (ours, exact(x, x)))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", ["use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist"])
def test_timestamps_and_a_large_column_beside_a_small_one(mode):
    small = torch.rand(34, 1, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    for x in (1.7e9 + 60 * small.double(), torch.cat([small * 0 + 1.7e9, small], 1)):
        torch.testing.assert_close(cdist(x, x, compute_mode=mode), exact(x, x).to(x.dtype))


def test_second_derivatives():
    x, y = (two_cities(rows, 3, seed=rows).double() for rows in (30, 4))
    assert torch.autograd.gradgradcheck(cdist, (x, y), fast_mode=True)


def test_under_torch_func_and_compile():
    x, y = (two_cities(rows, 3, seed=rows).double() for rows in (30, 4))
    for transform in (
        lambda f: torch.func.jacrev(f, (0, 1)),  # torch's direct formula gets this wrong
        lambda f: torch.vmap(torch.func.grad(lambda a, b: f(a[None], b).sum()), (0, None)),
    ):
        torch.testing.assert_close(transform(cdist)(x, y), transform(exact)(x, y))
    compiled = torch.compile(lambda a: cdist(a, a), backend="aot_eager", fullgraph=True)
    x = x.detach().requires_grad_()
    gradients = (torch.autograd.grad(result.sum(), x) for result in (compiled(x), exact(x, x)))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    "shapes", [((0, 3), (4, 3)), ((4, 3), (0, 3)), ((4, 0), (4, 0)), ((0, 4, 3), (4, 3))]
)
def test_empty_input_has_zero_gradients(shapes):
    both = [two_cities(*shape, seed=0) for shape in shapes]
    gradients = torch.autograd.grad(cdist(*both).sum(), both)
    torch.testing.assert_close(gradients, tuple(map(torch.zeros_like, both)))


def test_the_backward_pass_never_holds_all_the_differences():
    x, y = (two_cities(128, 256, seed=seed).cpu() for seed in (0, 1))
    total = cdist(x, y).sum()
    peak = peak_bytes(lambda: torch.autograd.grad(total, (x, y), retain_graph=True), x.device)
    assert peak < len(x) * y.nbytes / 3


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
