import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    COMPLEX,
    DEVICE,
    FLOATS,
    OperatorLog,
    assert_like,
    opinfo_samples,
    shapes,
    tensors,
)
from torch.autograd import gradcheck, gradgradcheck

from bugbook.bugs.permute_negative_dims.fix import permute


def copied(x, dims):
    return permute(x, dims, copy=True)


@st.composite
def calls(draw):
    dtype = draw(st.sampled_from([*FLOATS, *COMPLEX, torch.bool, torch.int64]))
    x = draw(tensors(draw(shapes(max_dims=5)), dtype))
    return x, [dim - x.ndim * draw(st.booleans()) for dim in draw(st.permutations(range(x.ndim)))]


@pytest.mark.parametrize("function", [permute, copied])
def test_opinfo_samples(either_path, function):
    for sample in opinfo_samples("permute", torch.float32):
        assert_like(function, torch.permute, sample.input, *sample.args, tolerance=0)


@given(call=calls())
def test_the_view_is_torchs_view(call):
    ours, theirs = permute(*call), torch.permute(*call)
    assert ours.is_set_to(theirs)
    assert ours.stride() == theirs.stride()
    assert ours is not call[0]


@given(call=calls())
def test_the_copy_is_new_and_contiguous(either_path, call):
    y = copied(*call)
    torch.testing.assert_close(y, torch.permute(*call), rtol=0, atol=0, equal_nan=True)
    assert y.is_contiguous()
    assert y.untyped_storage() is not call[0].untyped_storage()


@pytest.mark.parametrize("function", [permute, copied])
@pytest.mark.parametrize("dims", [(0,), (0, 1, 2), (0, 0), (1, -1), (0, 2), (-3, 0), (0.0, 1), 0])
def test_errors(function, dims):
    with pytest.raises((RuntimeError, TypeError, IndexError)):
        function(torch.ones(2, 3), dims)
    assert_like(function, torch.permute, torch.ones(2, 3), dims)


@pytest.mark.parametrize("function", [permute, copied])
@pytest.mark.parametrize("dims", [(-1, 0, 1), (1, -1, -3), (0, 1, 2)])
def test_gradients(either_path, function, dims):
    x = torch.randn(2, 3, 2, dtype=torch.float64, device=DEVICE, requires_grad=True)
    assert gradcheck(lambda t: function(t, dims), x, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(lambda t: function(t, dims) ** 2, x, fast_mode=True)


def test_vmap(either_path):
    x = torch.randn(4, 2, 3, device=DEVICE)
    assert torch.equal(torch.vmap(lambda t: copied(t, (-1, 0)))(x), x.mT)


def test_the_copy_compiles_with_its_gradient():
    x = torch.randn(2, 3, device=DEVICE, requires_grad=True)
    y = torch.compile(copied, backend="aot_eager", fullgraph=True)(x, (-1, -2))
    assert y.is_contiguous()
    assert torch.equal(*torch.autograd.grad(y, x, y), x)


def test_never_calls_permute(either_path):
    x = torch.ones(2, 3, 4, device=DEVICE, requires_grad=True)
    with OperatorLog() as log:
        (permute(x, (2, 0, 1)) + copied(x, (2, 0, 1))).sum().backward()
    assert log.names
    assert "permute" not in log.names


@pytest.mark.parametrize("shape", [(2, 130, 67), (3, 2, 5000), (2, 5000, 3)])
def test_the_kernel_tiles_both_directions(kernels, shape):
    x = torch.randn(shape, device=DEVICE, requires_grad=True)
    y = copied(x, (0, -1, -2))
    upstream = torch.randn_like(y)
    y.backward(upstream)
    assert torch.equal(y, x.mT)
    assert torch.equal(x.grad, upstream.mT)
    assert kernels == ["copy_kernel"] * 2
