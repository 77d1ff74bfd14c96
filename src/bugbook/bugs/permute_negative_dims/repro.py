"""This passes if backward returns a gradient of ones."""

import torch
from torch.autograd import Variable  # releases before 0.4 need it

u = Variable(torch.zeros(3, 3), requires_grad=True)
u.permute(-1, -2).sum().backward()
assert u.grad.data.tolist() == [[1.0] * 3] * 3
