import torch

x = torch.ones(3, requires_grad=True)
torch.ldexp(x, torch.tensor([-1, 0, 1])).sum().backward()
assert x.grad.tolist() == [0.5, 1.0, 2.0], f"the gradient is {x.grad.tolist()}"
