"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def ldexp(x, exponent):  # in place of torch.ldexp
    return torch.ldexp(x.double(), exponent.double()).to(x.dtype)


# --- The repro, with it
x = torch.ones(3, requires_grad=True)
ldexp(x, torch.tensor([-1, 0, 1])).sum().backward()
assert x.grad.tolist() == [0.5, 1.0, 2.0], f"the gradient is {x.grad.tolist()}"

# --- A near miss: small exponents that are not negative
x, exponent = torch.randn(2, 3, requires_grad=True), torch.tensor([0, 1, 5])
results = [f(x, exponent) for f in (ldexp, torch.ldexp)]
torch.testing.assert_close(*results)
torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))
