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
    needs_gpus,
    opinfo_samples,
    shapes,
    tensors,
    tolerance_for,
)
from torch.autograd import gradcheck, gradgradcheck

from bugbook.bugs.mean_split_reduction import faulty
from bugbook.bugs.mean_split_reduction.fix import mean, split_mean
from bugbook.bugs.mean_split_reduction.pieces import Piece, fits, split


def torch_mean(x, dim=None, keepdim=False):
    return torch.mean(x, dim, keepdim)


@st.composite
def calls(draw, dtypes):
    shape, dtype = draw(shapes()), draw(st.sampled_from(dtypes))
    x = draw(tensors(shape, dtype, special=not dtype.is_complex))
    dim = st.integers(-max(x.ndim, 1), max(x.ndim, 1) - 1)
    return x, draw(st.none() | dim | st.lists(dim, max_size=3, unique=True)), draw(st.booleans())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.complex128])
def test_opinfo_samples(either_path, dtype):
    for sample in opinfo_samples("mean", dtype):
        x = sample.input
        assert_like(mean, torch_mean, x, *sample.args, tolerance=tolerance_for(x), **sample.kwargs)


@given(call=calls(FLOATS + COMPLEX))
def test_any_tensor(either_path, call):
    assert_like(mean, torch_mean, *call, tolerance=tolerance_for(*call))


@given(call=calls([torch.float64]), limit=st.integers(1, 300))
def test_any_limit(call, limit):
    assert_like(lambda *args: split_mean(*args, limit=limit), torch_mean, *call)


@pytest.mark.parametrize(
    ("dtype", "args"),
    [
        (torch.int64, ()),
        (torch.bool, ()),
        (torch.float32, (2,)),
        (torch.float32, ((0, -2),)),
        (torch.float32, (0.0,)),
        (torch.float32, (True,)),
        (torch.float32, (0, 1)),
    ],
)
def test_errors(either_path, dtype, args):
    x = torch.ones(2, 3, dtype=dtype, device=DEVICE)
    with pytest.raises((RuntimeError, TypeError, IndexError)):
        mean(x, *args)
    assert_like(mean, torch_mean, x, *args)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_are_summed_in_a_wider_type(either_path, dtype):
    x = torch.full((70_000,), 64, dtype=dtype, device=DEVICE)
    assert mean(x) == 64
    assert split_mean(x, limit=50_000) == 64


@pytest.mark.parametrize("dim", [None, 0, (-1, 0)])
def test_gradients(either_path, dim):
    x = torch.randn(2, 3, 2, dtype=torch.float64, device=DEVICE, requires_grad=True)
    assert gradcheck(lambda t: mean(t, dim), x, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(lambda t: mean(t, dim) ** 2, x)
    assert gradcheck(lambda t: split_mean(t, dim, limit=20), x)


def test_never_calls_mean(either_path):
    with OperatorLog() as log:
        mean(torch.ones(3, device=DEVICE))
    assert log.names
    assert "mean" not in log.names


def tenths(*shape, dtype=torch.float32):
    return torch.full(shape, 0.1, dtype=dtype)


@pytest.mark.parametrize(
    ("make", "dim"),
    [
        (lambda: torch.ones(1, 2).expand(2**25, 2), None),
        (lambda: tenths(2**18, 3)[:, :2], None),
        (lambda: tenths(2**18, 3, 2), (0, 2)),
        (lambda: tenths(512, 513, 3)[:, 1:, :2], None),
        (lambda: tenths(2**17, 4).unfold(1, 2, 1), None),
        (lambda: tenths(1, 3, 1).expand(2**17, 3, 2), None),
        (lambda: tenths(2**20, 3, dtype=torch.float16)[:, :2], None),
        (lambda: tenths(2**18, 3, dtype=torch.complex64)[:, :2].conj(), None),
    ],
    ids=["stall", "columns", "contiguous", "crop", "windows", "expanded", "half", "complex"],
)
def test_many_short_rows_lose_no_digits(make, dim):
    x = make()
    for got in (mean(x, dim), split_mean(x, dim), torch.vmap(lambda t: mean(t, dim))(x[None])[0]):
        torch.testing.assert_close(got, x[(0,) * x.ndim].expand_as(got), rtol=2e-6, atol=0)


def test_a_compiled_mean_of_many_short_rows():
    x = tenths(2**18, 3)[:, :2].requires_grad_()
    got = torch.compile(mean, backend="aot_eager", fullgraph=True)(x)
    assert got == x[0, 0]
    assert torch.equal(*torch.autograd.grad(got, x), torch.full_like(x, 2**-19))


@given(
    call=calls([*FLOATS, torch.int64, torch.bool]),
    dtype=st.sampled_from([*FLOATS, torch.complex64, torch.int64]),
)
def test_any_dtype_of_the_result(either_path, call, dtype):
    tolerance = tolerance_for(torch.empty(0, dtype=dtype))
    if dtype.is_complex:
        call = (call[0].nan_to_num(0, 0, 0), *call[1:])
    assert_like(mean, torch.mean, *call, dtype=dtype, tolerance=tolerance)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_masked_tensor_counts_only_what_is_unmasked():
    x = torch.masked.masked_tensor(torch.tensor([1.0, 9.0, 3.0]), torch.tensor([True, False, True]))
    assert mean(x).get_data() == 2


def test_the_limit_is_on_bytes():
    assert fits(torch.empty(2**29, device="meta"))
    assert not fits(torch.empty(2**29 + 1, device="meta"))
    assert not fits(torch.empty(1, device="meta").expand(2**31))


def test_the_reported_size_makes_the_pieces_that_torch_makes():
    x = torch.empty(1_838_860_800, device="meta")
    pieces = list(split(Piece(x, x.new_empty(1)), [0]))
    assert [piece.source.numel() for piece in pieces] == [459_715_200] * 4
    assert [(p.accumulate, p.final) for p in pieces] == [(0, 0), (1, 0), (1, 0), (1, 1)]


@pytest.mark.parametrize(("limit", "expected"), [(40_000, 1), (20_000, 0.5), (10_000, 0.25)])
def test_the_reenactment_keeps_only_the_last_piece(limit, expected):
    got = faulty.split_mean(torch.ones(10_000), limit=limit).item()
    assert got == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [((140_001,), None), ((3, 70_001), 1), ((1201, 131), 0), ((40, 3, 1901), (0, 2))],
)
def test_the_kernel_shares_long_reductions_and_divides_once(kernels, shape, dim):
    x = torch.rand(shape, device=DEVICE)
    torch.testing.assert_close(mean(x, dim), torch_mean(x.double(), dim).float())
    assert kernels == ["sum_kernel"] * 2


@needs_gpus(gib=10)
@pytest.mark.parametrize("dim", [None, 0, 1])
def test_more_than_two_to_the_31_elements(kernels, dim):
    x = torch.ones(2**16 + 1, 2**15 + 3, dtype=torch.float16, device=DEVICE)
    x[-1] = 4096  # the part that 32 bits cannot reach decides the answer
    torch.testing.assert_close(mean(x, dim), torch_mean(x, dim))
