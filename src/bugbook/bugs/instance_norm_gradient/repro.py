"""This passes if the input's gradient does not depend on the layout of the output's."""

import torch

torch.manual_seed(0)
norm = torch.nn.InstanceNorm2d(3)
x = torch.randn(1, 3, 4, 4, requires_grad=True)
grad = torch.randn_like(x)

(right,) = torch.autograd.grad(norm(x), x, grad)
(got,) = torch.autograd.grad(norm(x), x, grad.contiguous(memory_format=torch.channels_last))

error = ((got - right).norm() / right.norm()).item()
assert error < 1e-4, f"the gradient is off by {error:.0%}"
