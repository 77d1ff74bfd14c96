"""This passes if the forward pass sees the optimizer's steps."""

import torch

torch.manual_seed(0)
model, x = torch.nn.Linear(8, 1), torch.ones(1, 8)
optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.01), []
with torch.autocast("cpu", dtype=torch.bfloat16):
    for _ in range(3):
        loss = (model(x).float() - 3).square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(round(loss.item(), 2))

print("losses:", losses)
assert len(set(losses)) == len(losses), "a step changed nothing"
