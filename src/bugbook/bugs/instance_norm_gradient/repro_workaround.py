"""This passes if the workaround cures both repros, and leaves a near miss as it was."""

import torch


# --- The workaround
def apply_norm(norm, x):  # in place of norm(x)
    return norm(x.contiguous()).flatten().view_as(x)


# --- The repro, with it; then a batch norm with either tensor permuted; then a near miss
torch.manual_seed(0)
image, images = (torch.randn(n, 4, 4, 3).permute(0, 3, 1, 2) for n in (1, 2))
points = torch.randn(8, 5, 3).transpose(1, 2).unsqueeze(-1)
for norm, x, grad in [
    (torch.nn.InstanceNorm2d(3, affine=True), torch.randn(image.shape), image),
    (torch.nn.BatchNorm2d(3), points, torch.randn(points.shape)),
    (torch.nn.BatchNorm2d(3), torch.randn(points.shape), points),
    (torch.nn.InstanceNorm2d(3, affine=True), torch.randn(images.shape), images),
]:
    inputs = [x.detach().requires_grad_(), *norm.parameters()]
    got, right = apply_norm(norm, inputs[0]), norm(inputs[0].contiguous())
    torch.testing.assert_close(
        (got, torch.autograd.grad(got, inputs, grad)),
        (right, torch.autograd.grad(right, inputs, grad.contiguous())),
    )
