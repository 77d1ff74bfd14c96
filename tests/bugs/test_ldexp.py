import numpy as np
import pytest
import torch
from support import DEVICE, FLOATS, assert_like

from bugbook.bugs.ldexp_gradient.fix import ldexp


def test_the_gradient_holds_for_large_exponents_in_a_broadcast_and_twice_over():
    exponents = torch.tensor([-1, 0, 1, 31, 100], dtype=torch.int32, device=DEVICE)
    x = torch.ones(5, dtype=torch.float64, device=DEVICE, requires_grad=True)
    (gradient,) = torch.autograd.grad(ldexp(x, exponents).sum(), x)
    assert gradient.tolist() == [2.0**exponent for exponent in exponents.tolist()]

    column = torch.tensor([[-3], [2]], device=DEVICE)
    assert torch.autograd.gradcheck(ldexp, (x, column))
    assert torch.autograd.gradgradcheck(ldexp, (x, column))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_are_numpys_to_the_bit_for_every_exponent(dtype):
    limits = torch.finfo(dtype)
    values = [0, -0.0, 1, -0.7, limits.max, limits.tiny * limits.eps, torch.inf, torch.nan]
    x = torch.tensor(values, dtype=dtype)[:, None]
    exponents = torch.tensor([-(2**31), *range(-2200, 2200), 2**31 - 1], dtype=torch.int32)
    with np.errstate(all="ignore"):
        expected = torch.from_numpy(np.ldexp(x.numpy(), exponents.numpy()))
    ours = ldexp(x.to(DEVICE), exponents.to(DEVICE)).cpu()
    torch.testing.assert_close(ours, expected, rtol=0, atol=0, equal_nan=True)


def test_under_torch_func_and_compile():
    exponents = torch.tensor([-200, -1, 200], device=DEVICE)
    x = torch.ones(3, dtype=torch.float64, device=DEVICE, requires_grad=True)

    def total(x):
        return ldexp(x * x / 2, exponents).sum()

    compiled = torch.compile(total, backend="aot_eager", fullgraph=True)
    for slopes in (
        torch.func.grad(total)(x),
        torch.func.jacfwd(torch.func.jacfwd(total))(x).diagonal(),
        torch.vmap(torch.func.grad(ldexp))(x, exponents),
        torch.autograd.grad(compiled(x), x)[0],
    ):
        assert slopes.tolist() == [2.0**-200, 0.5, 2.0**200]


@pytest.mark.filterwarnings("ignore:An output with one or more elements")
@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64, torch.int64])
def test_dtypes_and_keywords_are_torchs(dtype):
    x = torch.tensor([1, 3], dtype=dtype, device=DEVICE)
    for kind in (torch.int8, torch.int64, torch.float32, torch.float64):
        exponents = torch.tensor([-1, 2], dtype=kind, device=DEVICE)
        for left, right in ((x, exponents), (x[0], exponents), (x, exponents[0])):
            assert_like(ldexp, torch.ldexp, input=left, other=right)
