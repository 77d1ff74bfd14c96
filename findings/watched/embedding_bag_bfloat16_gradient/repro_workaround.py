import torch
import torch.nn.functional as F

weight = torch.ones(1, 4, dtype=torch.bfloat16, requires_grad=True)
bags = torch.zeros(1000, 1, dtype=torch.int64)

# --- The workaround
out = F.embedding_bag(bags, weight.float()).bfloat16()

# --- The check
out.sum().backward()
torch.testing.assert_close(weight.grad, torch.full_like(weight, 1000))
