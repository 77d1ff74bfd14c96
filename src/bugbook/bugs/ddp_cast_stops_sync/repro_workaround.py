"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import os

import torch
import torch.distributed as dist

rank, store = int(os.environ["RANK"]), dist.FileStore(f"store-{os.getppid()}", 2)
dist.init_process_group("gloo", store=store, rank=rank, world_size=2)


def train(ddp, optimizer):
    for _ in range(2):
        optimizer.zero_grad()
        ddp(torch.tensor([1.0 + 2 * rank])).backward()
        assert ddp.module.weight.grad.item() == 2, "the gradients were not averaged"
        optimizer.step()


ddp = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
optimizer = torch.optim.SGD(ddp.parameters(), lr=1)
start, device, dtype = ddp.module.weight.item(), "cpu", torch.float32
train(ddp, optimizer)
ddp.double()

# --- The workaround
model = ddp.module
del ddp  # frees its buckets, which are as large as the gradients
model.to(device, dtype)  # all your moves and casts go here
ddp = torch.nn.parallel.DistributedDataParallel(model)  # with your options, then your comm hook

# --- The repro, with it and with the old optimizer
train(ddp, optimizer)

# --- A near miss: a move to where the model is already
train(ddp.to(device, dtype), optimizer)
dist.barrier()
assert abs(model.weight.item() - (start - 12)) < 1e-4
