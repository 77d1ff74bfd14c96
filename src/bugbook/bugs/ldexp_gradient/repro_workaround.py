"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def ldexp(x, exponent):  # in place of torch.ldexp
    if exponent.is_floating_point() or not x.is_floating_point():
        return torch.ldexp(x, exponent)
    half = exponent.double().clamp(-2046, 2046) / 2  # so that each power fits in float64
    return (x.double() * half.floor().exp2() * half.ceil().exp2()).to(x.dtype)


# --- The repro, with it, and exponents at the other end
x = torch.ones(3, requires_grad=True)
ldexp(x, torch.tensor([-1, 0, 1])).sum().backward()
assert x.grad.tolist() == [0.5, 1.0, 2.0], f"the gradient is {x.grad.tolist()}"
slopes = torch.func.grad(lambda x: ldexp(x, torch.tensor([-200, 31, 200])).sum())(x.double())
assert slopes.tolist() == [2.0**-200, 2.0**31, 2.0**200], f"the gradient is {slopes.tolist()}"

# --- A near miss: small exponents that are not negative
x, exponent = torch.randn(2, 3, requires_grad=True), torch.tensor([0, 1, 5])
results = [f(x, exponent) for f in (ldexp, torch.ldexp)]
torch.testing.assert_close(*results)
torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))

# --- It still undoes frexp, where the whole power would overflow
for dtype in (torch.float16, torch.float32, torch.float64):
    limits = torch.finfo(dtype)
    x = torch.tensor([0, limits.max, limits.tiny * limits.eps], dtype=dtype)
    assert torch.equal(ldexp(*torch.frexp(x)), x)
