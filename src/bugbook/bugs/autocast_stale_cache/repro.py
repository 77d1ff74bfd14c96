"""This passes if every parameter gets a gradient."""

import torch

model = torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.Linear(8, 8))
x = torch.randn(4, 8)
with torch.autocast("cpu", dtype=torch.bfloat16):
    with torch.no_grad():
        model(x)
    loss = model(x).float().square().sum()
loss.backward()

missing = [name for name, p in model.named_parameters() if p.grad is None]
assert not missing, f"no gradient for {missing}"
