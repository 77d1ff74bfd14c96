"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch
from torch.utils.checkpoint import checkpoint

embedding = torch.nn.Embedding(10, 8).requires_grad_(False)
block, head = torch.nn.Linear(8, 8), torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD([*block.parameters(), *head.parameters()], lr=0.1)
hidden = embedded = embedding(torch.arange(10))

# --- The workaround
hidden = checkpoint(block, hidden, use_reentrant=False)

# --- The repro, with it
head(hidden).square().mean().backward()
(expected,) = torch.autograd.grad(head(block(embedded)).square().mean(), block.weight)
torch.testing.assert_close(block.weight.grad, expected)
optimizer.step()

# --- A near miss: the input requires a gradient, and the block draws random numbers
results = []
for reentrant in (False, True):
    torch.manual_seed(0)
    optimizer.zero_grad()
    x = embedded.clone().requires_grad_()
    y = checkpoint(torch.nn.Sequential(block, torch.nn.Dropout()), x, use_reentrant=reentrant)
    y.square().sum().backward()
    results.append((y, x.grad, block.weight.grad))
torch.testing.assert_close(*results, rtol=0, atol=0)
