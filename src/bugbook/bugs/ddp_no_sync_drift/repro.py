"""Run with `torchrun --nproc-per-node 2`. This passes if both heads get the mean gradient."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


class Heads(torch.nn.ModuleList):
    def forward(self, x, task):
        return self[task](x)


dist.init_process_group("gloo")
model = Heads(torch.nn.Linear(1, 1) for _ in range(2))
ddp = DistributedDataParallel(model, find_unused_parameters=True)
x = torch.tensor([1.0 + 2 * dist.get_rank()])  # the gradients are 1 and 3, and their mean is 2

with ddp.no_sync():
    ddp(x, 0).backward()
ddp(x, 1).backward()

first, last = (head.weight.grad.item() for head in model)
dist.barrier()
assert first == last == 2, f"the first head has the gradient {first}, and the last {last}"
