import torch
from support import DEVICE

from bugbook.bugs.ldexp_gradient.fix import ldexp


def test_the_gradient_holds_for_large_exponents_in_a_broadcast_and_twice_over():
    exponents = torch.tensor([-1, 0, 1, 31, 100], dtype=torch.int32, device=DEVICE)
    x = torch.ones(5, dtype=torch.float64, device=DEVICE, requires_grad=True)
    (gradient,) = torch.autograd.grad(ldexp(x, exponents).sum(), x)
    assert gradient.tolist() == [2.0**exponent for exponent in exponents.tolist()]

    column = torch.tensor([[-3], [2]], device=DEVICE)
    assert torch.autograd.gradcheck(ldexp, (x, column))
    assert torch.autograd.gradgradcheck(ldexp, (x, column))
