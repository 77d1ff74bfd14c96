"""This passes if a model can be evaluated after GradScaler has skipped a step."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
scaler = torch.amp.GradScaler("cpu", init_scale=128)
for step in range(30):
    x = torch.randn(16, 4) * (1e5 if step == 3 else 1)  # one batch is too large for float16
    with torch.autocast("cpu", dtype=torch.float16):
        loss = model(x).float().square().mean()
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()

evaluated = model.eval()(x).square().mean()
print(f"training loss {loss.item():.2f}, evaluation loss {evaluated.item():.2f}")
assert evaluated.isfinite(), "evaluation is not finite"
