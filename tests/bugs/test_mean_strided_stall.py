import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import COMPLEX, FLOATS, assert_like, shapes, tensors, tolerance_for

from bugbook.fixes import mean


def tenths(*shape, dtype=torch.float32):
    return torch.full(shape, 0.1, dtype=dtype)


@pytest.mark.parametrize(
    ("make", "dim"),
    [
        (lambda: torch.ones(1, 2).expand(2**25, 2), None),
        (lambda: tenths(2**18, 3)[:, :2], None),
        (lambda: tenths(2**18, 3)[:, :2], ()),
        (lambda: tenths(2**18, 3, 2), (0, -1)),
        (lambda: tenths(2**18, 3, 3)[:, :2, :2], 0),
        (lambda: tenths(512, 513, 3)[:, 1:, :2], None),
        (lambda: tenths(2**17, 4).unfold(1, 2, 1), None),
        (lambda: tenths(1, 3, 1).expand(2**17, 3, 2), None),
        (lambda: tenths(2**20, 3, dtype=torch.float16)[:, :2], None),
        (lambda: tenths(2**20, 3, dtype=torch.bfloat16)[:, :2], None),
        (lambda: tenths(2**18, 3, dtype=torch.complex64)[:, :2].conj(), None),
    ],
)
def test_many_short_rows_lose_no_digits(make, dim):
    x = make()
    for got in (mean(x, dim), torch.vmap(lambda t: mean(t, dim))(x[None])[0]):
        torch.testing.assert_close(got, x[(0,) * x.ndim].expand_as(got), rtol=2e-6, atol=0)


@given(
    data=st.data(),
    given_dtype=st.sampled_from([*FLOATS, *COMPLEX, torch.int64]),
    dtype=st.sampled_from([None, None, torch.float32, torch.float64, torch.int64]),
    keepdim=st.booleans(),
)
@pytest.mark.filterwarnings("ignore:Casting complex")
def test_any_call_is_like_torchs(data, given_dtype, dtype, keepdim):
    x = data.draw(tensors(data.draw(shapes()), given_dtype, special=given_dtype in FLOATS))
    one = st.integers(-x.ndim - 1, x.ndim)  # some are out of range, and some repeat
    dim = data.draw(st.none() | one | st.lists(one, max_size=3))
    tolerance = tolerance_for(torch.empty(0, dtype=dtype or x.dtype))
    try:
        torch.mean(x, dim, keepdim, dtype=dtype)
    except (RuntimeError, IndexError):  # with two mistakes, either may be named
        with pytest.raises((RuntimeError, IndexError)):
            mean(x, dim, keepdim, dtype=dtype)
    else:
        assert_like(mean, torch.mean, x, dim, keepdim, dtype=dtype, tolerance=tolerance)


def test_out_is_filled_and_returned():
    out = torch.empty(0)
    assert mean(tenths(2**18, 3, 2), (0, 2), out=out) is out
    torch.testing.assert_close(out, tenths(3), rtol=2e-6, atol=0)


@pytest.mark.parametrize("dim", [None, (0, 1)])
def test_a_compiled_mean_of_many_short_rows(dim):
    x = tenths(2**18, 3)[:, :2].requires_grad_()
    got = torch.compile(mean, backend="aot_eager", fullgraph=True)(x, dim)
    assert got == x[0, 0]
    assert torch.equal(*torch.autograd.grad(got, x), torch.full_like(x, 2**-19))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("dim", [None, (0, 1)])
def test_a_masked_tensor_counts_only_what_is_unmasked(dim):
    x = torch.tensor([[1.0, 9.0], [2.0, 6.0]])
    assert mean(torch.masked.masked_tensor(x, x < 9), dim).get_data() == 3


@pytest.mark.skipif(torch.__version__ < "2.11", reason="older releases may lack this mean")
def test_a_jagged_tensor_counts_each_element_once():
    x = torch.nested.nested_tensor([torch.ones(1, 2), torch.full((3, 2), 5.0)], layout=torch.jagged)
    assert mean(x) == 4
