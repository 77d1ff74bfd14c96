"""Train on the hardest half of each batch, and print the losses."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 8), nn.LayerNorm(8))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(80):
    x = torch.randn(128, 8)
    y = x.flip(1) + 1
    with torch.autocast("cpu", dtype=torch.bfloat16):
        with torch.no_grad():
            hard = (model(x) - y).square().mean(1).topk(64).indices
        loss = (model(x[hard]) - y[hard]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"{loss.item():.4f}")
