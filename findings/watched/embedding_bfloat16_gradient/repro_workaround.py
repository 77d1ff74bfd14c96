import torch
import torch.nn.functional as F

weight = torch.ones(1, 4, dtype=torch.bfloat16, requires_grad=True)
tokens = torch.zeros(1000, dtype=torch.int64)

# --- The workaround
out = F.embedding(tokens, weight.float()).bfloat16()

# --- The check
out.sum().backward()
torch.testing.assert_close(weight.grad, torch.full_like(weight, 1000))
