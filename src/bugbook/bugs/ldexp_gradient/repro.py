"""This passes if the gradient of x * 2**exponent is 2**exponent."""

import torch

x = torch.ones(3, requires_grad=True)
exponents = torch.tensor([-1, 0, 1])
torch.ldexp(x, exponents).sum().backward()
assert x.grad.tolist() == [0.5, 1.0, 2.0], f"the gradient is {x.grad.tolist()}"
