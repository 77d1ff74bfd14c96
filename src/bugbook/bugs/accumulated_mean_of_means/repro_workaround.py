"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch
from torch.nn.functional import cross_entropy


# --- The workaround
def accumulate(model, batches):  # the (inputs, labels) micro-batches of one optimizer step
    batches = list(batches)
    count = sum((labels.long() != -100).sum() for _, labels in batches)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.all_reduce(count)
        count = count / torch.distributed.get_world_size()  # since DDP averages the ranks
    for inputs, labels in batches:
        logits = model(inputs).float().flatten(0, -2)  # the classes are in the last dim
        loss = torch.nn.functional.cross_entropy(logits, labels.flatten(), reduction="sum")
        (loss / count).backward()


# --- The repro, with it
def usual(model, batches):
    batches = list(batches)
    for x, y in batches:
        (cross_entropy(model(x).flatten(0, 1), y.flatten()) / len(batches)).backward()


def step(backward, pieces, lengths):
    torch.manual_seed(0)
    states, labels = torch.randn(4, 64, 16), torch.randint(50, (4, 64))
    for row, length in enumerate(lengths):
        labels[row, length:] = -100
    weight = torch.nn.Parameter(torch.zeros(16, 50))
    optimizer = torch.optim.SGD([weight], lr=1)
    batches = ((states[rows], labels[rows]) for rows in torch.arange(4).chunk(pieces))
    backward(lambda x: x @ weight, batches)
    optimizer.step()
    return weight.detach()


for lengths in ((4, 8, 32, 64), (0, 8, 0, 64), (0, 0, 0, 0)):
    torch.testing.assert_close(step(accumulate, 4, lengths), step(usual, 1, lengths))

# --- A near miss: every micro-batch has as many labels
torch.testing.assert_close(step(accumulate, 4, [32] * 4), step(usual, 4, [32] * 4))
