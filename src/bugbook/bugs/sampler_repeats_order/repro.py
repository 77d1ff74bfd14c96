"""This passes if each epoch has an order of its own."""

import torch
from torch.utils.data import DataLoader, DistributedSampler

data = torch.arange(12.0)
sampler = DistributedSampler(data, num_replicas=2, rank=0, shuffle=True)
loader = DataLoader(data, batch_size=2, sampler=sampler)
weight = torch.zeros((), requires_grad=True)
optimizer, orders = torch.optim.SGD([weight], lr=0.1), set()
for epoch in range(3):
    order = []
    for batch in loader:
        optimizer.zero_grad()
        (weight - batch).square().mean().backward()
        optimizer.step()
        order += batch.int().tolist()
    print("epoch", epoch, order)
    orders.add(tuple(order))

assert len(orders) == 3, "an epoch repeated an order"
