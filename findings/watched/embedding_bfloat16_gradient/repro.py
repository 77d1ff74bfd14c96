import torch
import torch.nn.functional as F

weight = torch.ones(1, 4, dtype=torch.bfloat16, requires_grad=True)
F.embedding(torch.zeros(1000, dtype=torch.int64), weight).sum().backward()
torch.testing.assert_close(weight.grad, torch.full_like(weight, 1000))
