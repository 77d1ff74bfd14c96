import torch

x, grad = torch.randn(3, 6, 6, requires_grad=True), torch.randn(6, 6, 3).permute(2, 0, 1)
norm = torch.nn.InstanceNorm2d(3)
strided, plain = (torch.autograd.grad(norm(x), x, g) for g in (grad, grad.contiguous()))
torch.testing.assert_close(strided, plain)
