"""This passes if a batch norm's gradient does not depend on the layout of its input."""

import torch

torch.manual_seed(0)
norm = torch.nn.BatchNorm2d(3)
points = torch.randn(8, 5, 3, requires_grad=True)  # batch, point, channel
x = points.transpose(1, 2).unsqueeze(-1)
grad = torch.randn(x.shape)

(right,) = torch.autograd.grad(norm(x.contiguous()), x, grad)
(got,) = torch.autograd.grad(norm(x), x, grad)

error = ((got - right).norm() / right.norm()).item()
assert error < 1e-4, f"the gradient is off by {error:.0%}"
