import torch
import torch.nn.functional as F

x, grad, weight = torch.randn(4, 3, requires_grad=True), torch.randn(4, 3), torch.randn(6)[::2]
outs = (F.batch_norm(x, None, None, w, training=True) for w in (weight, weight.contiguous()))
torch.testing.assert_close(*(torch.autograd.grad(out, x, grad) for out in outs))
