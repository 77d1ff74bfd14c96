import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    COMPLEX,
    DEVICE,
    FLOATS,
    INTEGERS,
    OperatorLog,
    assert_like,
    broadcast_pairs,
    needs_gpus,
    opinfo_samples,
    tolerance_for,
)
from torch.autograd import gradcheck, gradgradcheck

from bugbook.bugs.rsub_wrong_device import faulty
from bugbook.bugs.rsub_wrong_device.fix import rsub

DTYPES = [*FLOATS, *INTEGERS, *COMPLEX, torch.bool]
pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.complex64])
def test_opinfo_samples(either_path, dtype):
    for sample in opinfo_samples("rsub", dtype):
        args = (sample.input, *sample.args)
        assert_like(rsub, torch.rsub, *args, tolerance=tolerance_for(*args), **sample.kwargs)


@given(pair=broadcast_pairs(DTYPES), alpha=st.sampled_from([1, 1, 2, -1, 0.5]))
def test_any_two_tensors(either_path, pair, alpha):
    assert_like(rsub, torch.rsub, *pair, alpha=alpha, tolerance=tolerance_for(*pair))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.uint8, torch.int64])
@pytest.mark.parametrize("other", [1, -3, 0.1, 2**53 + 1, 1e300, torch.nan, 2j, True, "1", None])
def test_any_number(either_path, dtype, other):
    x = torch.arange(5, device=DEVICE).to(dtype)
    assert_like(rsub, torch.rsub, x, other, tolerance=0)


def test_errors(either_path):
    x = torch.ones(3, device=DEVICE)
    with pytest.raises(RuntimeError, match="must match"):
        rsub(x, torch.ones(2, device=DEVICE))
    with pytest.raises(RuntimeError, match="same device"):
        rsub(torch.ones(3, device="meta"), torch.ones(3))
    with pytest.raises(TypeError, match="x must be a Tensor"):
        rsub(1, x)


def test_memory_order_is_kept(either_path):
    x = torch.randn(2, 3, 4, 5, device=DEVICE).contiguous(memory_format=torch.channels_last)
    assert rsub(x, 1).stride() == torch.rsub(x, 1).stride()


@given(pair=broadcast_pairs([torch.float32]))
def test_the_result_is_contiguous_where_torchs_is(either_path, pair):
    ours, theirs = rsub(*pair), torch.rsub(*pair)
    assert ours.is_contiguous() == theirs.is_contiguous()


def test_an_operand_that_is_broadcast_orders_its_own_dims(either_path):
    x, other = torch.ones(2, 4, 3, device=DEVICE).mT, torch.ones(3, 4, device=DEVICE)
    assert rsub(x, other).stride() == torch.rsub(x, other).stride() == (12, 4, 1)


@pytest.mark.parametrize("other_shape", [(2, 3), (3,), ()])
def test_gradients(either_path, other_shape):
    x, other = (
        torch.randn(shape, dtype=torch.float64, device=DEVICE, requires_grad=True)
        for shape in ((2, 3), other_shape)
    )
    assert gradcheck(lambda a, b: rsub(a, b, alpha=3), (x, other), check_forward_ad=True)
    assert gradgradcheck(lambda a: rsub(a, 2.5) ** 2, x)


def test_vmap(either_path):
    x = torch.randn(4, 3, device=DEVICE)
    assert torch.equal(torch.vmap(lambda row: rsub(row, 1))(x), 1 - x)


def test_never_calls_rsub(either_path):
    with OperatorLog() as log:
        rsub(torch.ones(3, device=DEVICE), 1)
    assert log.names
    assert "rsub" not in log.names


@pytest.mark.parametrize("other", [1, torch.tensor(1.0)])
def test_the_result_follows_the_operand_and_the_reenactment_does_not(other):
    x = torch.ones(3, device="meta")
    assert rsub(x, other).is_meta
    assert faulty.rsub(x, other).is_cpu
    assert faulty.rsub(x, x).is_meta


def test_the_kernel_covers_several_blocks_and_a_ragged_end(kernels):
    x = torch.randn(3 * 1024 + 7, device=DEVICE)
    assert torch.equal(rsub(x, 0.1), 0.1 - x)
    assert kernels == ["subtract_kernel"]


@needs_gpus(2)
def test_the_kernel_launches_on_the_operands_gpu(kernels):
    x = torch.ones(3, device="cuda:1")
    y = rsub(x, torch.tensor(3.0))
    assert (y.device, y.tolist(), torch.cuda.current_device()) == (x.device, [2, 2, 2], 0)
