import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import COMPLEX, DEVICE, OperatorLog, assert_like, opinfo_samples, shapes, tensors

from bugbook.bugs.btrifact_empty_info.fix import lu_factor

NAN, INF = torch.nan, torch.inf


def lapack(a):
    """The CPU is the reference: the GPU libraries differ among themselves on singular input."""
    return tuple(t.to(a.device) for t in torch.linalg.lu_factor_ex(a.cpu()))


def assert_like_lapack(a, tolerance=None):
    assert_like(lambda t: tuple(lu_factor(t)), lapack, a, tolerance=tolerance)


@st.composite
def matrices(draw):
    shape = [*draw(shapes(2, 3)), draw(st.integers(0, 6)), draw(st.integers(0, 6))]
    dtype = draw(st.sampled_from([torch.float32, torch.float64, *COMPLEX]))
    return draw(tensors(shape, dtype, special=False))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_opinfo_samples(either_path, dtype):
    for sample in opinfo_samples("linalg.lu_factor_ex", dtype):
        assert_like_lapack(sample.input)


@settings(max_examples=40)
@given(a=matrices())
def test_the_factors_multiply_back_and_info_names_the_first_zero(either_path, a):
    lu, pivots, info = lu_factor(a)
    p, lower, upper = torch.lu_unpack(lu, pivots)
    torch.testing.assert_close(p @ lower @ upper, a, rtol=1e-4, atol=1e-4)
    assert (lower.abs() <= 2**0.5 + 1e-5).all()
    diagonals = lu.diagonal(0, -2, -1).reshape(info.numel(), pivots.size(-1)).tolist()
    assert info.flatten().tolist() == [d.index(0) + 1 if 0 in d else 0 for d in diagonals]


@pytest.mark.parametrize(
    "rows",
    [
        [[0, 1], [1, 0]],
        [[1, 2], [2, 4]],
        [[0, 0], [0, 0]],
        [[1, 2], [-1, 3]],
        [[0, 1, 2], [0, 2, 4], [0, 4, 1]],
        [[1, 0, 0], [1, 1, 2], [2, 1, 0]],
        [[NAN, 2], [3, 1]],
        [[1, NAN], [2, 1]],
        [[1, 2], [INF, 1]],
    ],
    ids=str,
)
def test_ties_zeros_and_nan(either_path, rows):
    assert_like_lapack(torch.tensor(rows, dtype=torch.float32, device=DEVICE))


@pytest.mark.parametrize("shape", [(2, 0, 0), (0, 3, 3), (2, 0, 3), (2, 3, 0), (0, 0)])
def test_empty_input(either_path, shape):
    assert_like_lapack(torch.zeros(shape, device=DEVICE))


@pytest.mark.parametrize("a", [torch.ones(3), torch.ones(2, 2).long(), torch.ones(2, 2).half()])
def test_errors(a):
    with pytest.raises(RuntimeError, match="lu_factor"):
        lu_factor(a)
    assert_like_lapack(a)


def test_the_input_is_untouched_and_the_layout_is_lapacks(either_path):
    a = torch.randn(2, 4, 3, device=DEVICE).mT
    before = a.clone()
    assert lu_factor(a).LU.stride() == torch.linalg.lu_factor_ex(a).LU.stride()
    assert torch.equal(a, before)


def test_backward_raises(either_path):
    lu = lu_factor(torch.eye(2, device=DEVICE, requires_grad=True)).LU
    with pytest.raises(RuntimeError, match="derivative of lu_factor"):
        lu.sum().backward()


def test_torchs_keywords():
    regular, singular = torch.eye(2, device=DEVICE), torch.ones(2, 2, device=DEVICE)
    assert lu_factor(regular, pivot=True, check_errors=True).info == 0
    with pytest.raises(RuntimeError, match="singular"):
        lu_factor(singular, check_errors=True)
    with pytest.raises(NotImplementedError, match="always pivots"):
        lu_factor(regular, pivot=False)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap():
    a = torch.randn(3, 4, 4, dtype=torch.float64, device=DEVICE)
    torch.testing.assert_close(tuple(torch.vmap(lu_factor)(a)), lapack(a))


def test_never_calls_an_lu(either_path):
    with OperatorLog() as log:
        lu_factor(torch.eye(3, device=DEVICE))
    assert log.names
    assert not [name for name in log.names if "linalg" in name or "lu_" in name]


@pytest.mark.parametrize("shape", [(70, 4, 4), (5, 17, 9), (3, 5, 32), (2, 32, 32)])
def test_the_kernel_writes_info_even_into_dirty_memory(kernels, monkeypatch, shape):
    a = torch.randn(shape, dtype=torch.float64, device=DEVICE)
    a[1, :, 2] = 0
    dirtied, empty = [], torch.Tensor.new_empty_strided

    def sevens(*args, **kwargs):
        dirtied.append(empty(*args, **kwargs).fill_(7))
        return dirtied[-1]

    monkeypatch.setattr(torch.Tensor, "new_empty_strided", sevens)
    assert_like_lapack(a)
    assert (len(a),) in [t.shape for t in dirtied]
    assert kernels == ["lu_kernel"]


def test_larger_matrices_take_the_general_path(kernels):
    assert_like_lapack(torch.randn(33, 33, dtype=torch.float64, device=DEVICE))
    assert kernels == []
