"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def autocast(*args, **options):  # in place of torch.autocast
    return torch.autocast(*args, cache_enabled=False, **options)


# --- The repro, with it
torch.manual_seed(0)
model, x = torch.nn.Linear(8, 1), torch.ones(1, 8)
optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.01), []
with autocast("cpu", dtype=torch.bfloat16):
    for _ in range(3):
        loss = (model(x).float() - 3).square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(round(loss.item(), 2))
assert len(set(losses)) == len(losses), "a step changed nothing"

# --- Another writer, inside a block that someone else opened and that has a copy already
with torch.autocast("cpu", dtype=torch.bfloat16):
    before = model(x)
    torch.nn.init.constant_(model.weight, 2)
    with autocast("cpu", dtype=torch.bfloat16):
        assert not torch.equal(model(x), before), "the write changed nothing"

# --- A near miss: one pass in each block
model.reset_parameters()
results = []
for block in (autocast, torch.autocast):
    with block("cpu", dtype=torch.bfloat16):
        y = model(x)
    results.append((y, torch.autograd.grad(y.sum(), list(model.parameters()))))
torch.testing.assert_close(*results, rtol=0, atol=0)
