"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def autocast(*args, **options):  # in place of torch.autocast
    return torch.autocast(*args, cache_enabled=False, **options)


# --- The repro, with it
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.Linear(8, 8))
x = torch.randn(4, 8)
with autocast("cpu", dtype=torch.bfloat16):
    with torch.no_grad():
        model(x)
    loss = model(x).float().square().sum()
loss.backward()
missing = [name for name, p in model.named_parameters() if p.grad is None]
assert not missing, f"no gradient for {missing}"

# --- A near miss: one pass in each block
results = []
for block in (autocast, torch.autocast):
    with block("cpu", dtype=torch.bfloat16):
        y = model(x)
    results.append((y, torch.autograd.grad(y.sum(), list(model.parameters()))))
torch.testing.assert_close(*results, rtol=0, atol=0)
