"""This passes if a checkpointed block after a frozen embedding gets a gradient."""

import torch
from torch.utils.checkpoint import checkpoint

embedding = torch.nn.Embedding(10, 8).requires_grad_(False)
block, head = torch.nn.Linear(8, 8), torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD([*block.parameters(), *head.parameters()], lr=0.1)

hidden = embedding(torch.arange(10))
hidden = checkpoint(block, hidden)
head(hidden).square().mean().backward()
optimizer.step()

print("the head has a gradient:", head.weight.grad is not None)
assert block.weight.grad is not None, "the block has no gradient"
