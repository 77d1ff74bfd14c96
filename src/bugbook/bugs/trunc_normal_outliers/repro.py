"""This passes if training starts from weights that have no huge outliers."""

import torch

torch.manual_seed(0)
weight = torch.empty(512, 512, dtype=torch.bfloat16, requires_grad=True)
torch.nn.init.trunc_normal_(weight, std=0.02)

weight.square().mean().backward()
torch.optim.SGD([weight], lr=0.01).step()

print(f"std {weight.float().std():.3f}, from {weight.min():.3f} to {weight.max():.3f}")
outliers = int((weight.abs() > 1).sum())
assert outliers == 0, f"{outliers} weights lie beyond 50 standard deviations"
