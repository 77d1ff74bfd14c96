import torch

x, grad = torch.randn(3, 6, 6, requires_grad=True), torch.randn(6, 6, 3).permute(2, 0, 1)
out = torch.nn.InstanceNorm2d(3)(x)

# --- The workaround
out.register_hook(lambda g: g.contiguous())

# --- The check
strided, plain = (torch.autograd.grad(out, x, g, True) for g in (grad, grad.contiguous()))
torch.testing.assert_close(strided, plain)
