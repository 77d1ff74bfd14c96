"""Run with `torchrun --nproc-per-node 2`. This passes if a cast and back leaves DDP working."""

import os

import torch
import torch.distributed as dist

rank, store = int(os.environ["RANK"]), dist.FileStore(f"store-{os.getppid()}", 2)
dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
model = torch.nn.Linear(1, 1, bias=False)
ddp, gradients = torch.nn.parallel.DistributedDataParallel(model), []
for step in range(4):
    if step == 2:
        model.double().float()  # as model.cpu().cuda() does on a GPU
    ddp.zero_grad()
    ddp(torch.tensor([1.0 + 2 * rank])).backward()  # the gradients are 1 and 3
    gradients.append(model.weight.grad.item())

if rank == 0:
    print("rank 0's gradients:", gradients)
dist.barrier()
assert rank or gradients == [2, 2, 2, 2], "the gradients were not averaged"
