import torch
import torch.nn.functional as F

x, grad, weight = torch.randn(4, 3, requires_grad=True), torch.randn(4, 3), torch.randn(6)[::2]

# --- The workaround
out = F.batch_norm(x, None, None, weight.contiguous(), training=True)

# --- The check
plain = F.batch_norm(x, None, None, training=True) * weight
torch.testing.assert_close(*(torch.autograd.grad(y, x, grad) for y in (out, plain)))
