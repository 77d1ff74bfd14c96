"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch
from torch.utils.data import DataLoader, DistributedSampler

data = torch.arange(12.0)
sampler = DistributedSampler(data, num_replicas=2, rank=0, shuffle=True)
loader = DataLoader(data, batch_size=2, sampler=sampler)
weight = torch.zeros((), requires_grad=True)
optimizer, seen = torch.optim.SGD([weight], lr=0.1), []
first_epoch, epochs = 0, 3
untouched = data[list(sampler)].tolist()


def train_step(batch):
    optimizer.zero_grad()
    (weight - batch).square().mean().backward()
    optimizer.step()
    seen.extend(batch.tolist())


# --- The workaround
for epoch in range(first_epoch, epochs):  # after a resume, go on from the saved epoch
    sampler.set_epoch(epoch)  # on every rank, before the loop over the loader
    for batch in loader:
        train_step(batch)

# --- The repro's check
orders = [seen[:6], seen[6:12], seen[12:]]
assert len(set(map(tuple, orders))) == 3, "an epoch repeated an order"

# --- The other rank, even if it has only just resumed, takes the remaining samples
other = DistributedSampler(data, num_replicas=2, rank=1, shuffle=True)
other.set_epoch(2)
assert sorted(orders[2] + list(other)) == data.tolist()

# --- A near miss: a run of one epoch
assert orders[0] == untouched
