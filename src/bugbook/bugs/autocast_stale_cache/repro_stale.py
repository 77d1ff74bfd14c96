"""This passes if a forward pass sees the optimizer's step."""

import torch

model, x = torch.nn.Linear(8, 1), torch.ones(1, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
with torch.autocast("cpu", dtype=torch.bfloat16):
    before = model(x)
    before.backward()
    optimizer.step()
    assert model(x) != before, "the step changed nothing"
