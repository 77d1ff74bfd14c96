"""This passes if four micro-batches give the step of the whole batch."""

import torch
from torch.nn.functional import cross_entropy

torch.manual_seed(0)
states, labels = torch.randn(4, 64, 16), torch.randint(50, (4, 64))
for row, length in enumerate((4, 8, 32, 64)):
    labels[row, length:] = -100  # padding, which the loss ignores


def step(pieces):
    weight = torch.nn.Parameter(torch.zeros(16, 50))
    optimizer = torch.optim.SGD([weight], lr=1)
    for rows in torch.arange(4).chunk(pieces):
        loss = cross_entropy((states[rows] @ weight).flatten(0, 1), labels[rows].flatten())
        (loss / pieces).backward()
    optimizer.step()
    return weight.detach()


whole, accumulated = step(1), step(4)
error = ((accumulated - whole).norm() / whole.norm()).item()
assert error < 1e-4, f"the accumulated step is {error:.0%} away from the whole batch's"
