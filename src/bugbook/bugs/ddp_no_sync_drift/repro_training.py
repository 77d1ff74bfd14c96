"""Train a head for each of two tasks, and print rank 0's training losses and test losses."""

import torch
import torch.distributed as dist
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel


class Heads(torch.nn.ModuleList):
    def forward(self, x, task):
        return mse_loss(self[task](x), x.sum(1, keepdim=True))


dist.init_process_group("gloo")
torch.manual_seed(0)
model = Heads(torch.nn.Linear(16, 1) for _ in range(2))
shard, unseen = torch.randn(2, 12, 16)[dist.get_rank()], torch.randn(1000, 16)
ddp = DistributedDataParallel(model, find_unused_parameters=True)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.8)
for _ in range(60):
    optimizer.zero_grad()
    with ddp.no_sync():
        ddp(shard, 0).backward()
    ddp(shard, 1).backward()
    optimizer.step()
    if dist.get_rank() == 0:
        print(*(f"{model(x, task).item():.3g}" for x in (shard, unseen) for task in (0, 1)))
dist.barrier()
