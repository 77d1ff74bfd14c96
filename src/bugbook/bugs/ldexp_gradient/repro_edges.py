"""Print the gradient of ldexp at the ends of what an int32 power of two can hold."""

import torch

x = torch.ones(4, requires_grad=True)
torch.ldexp(x, torch.tensor([-1, 30, 31, 32], dtype=torch.int32)).sum().backward()
print(x.grad.tolist())
