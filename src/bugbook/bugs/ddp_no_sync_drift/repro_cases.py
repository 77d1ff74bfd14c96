"""Vary the repro. For each case, print the first head's gradient on both ranks, as JSON."""

import contextlib
import json

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


class Heads(torch.nn.ModuleList):
    def forward(self, x, task):
        return self[task](x)


class ZeroTerm(Heads):
    def forward(self, x, task):
        return self[task](x) + 0 * sum(p.sum() for p in self.parameters() if p.grad is not None)


def gradients(tasks, kind=Heads, no_sync=True, **options):
    """`tasks` has each rank's task in the first micro-batch and in the last."""
    model = kind(torch.nn.Linear(1, 1) for _ in range(3))
    ddp = DistributedDataParallel(model, find_unused_parameters=True, **options)
    x, (first, last) = torch.tensor([1.0 + 2 * dist.get_rank()]), tasks[dist.get_rank()]
    with ddp.no_sync() if no_sync else contextlib.nullcontext():
        ddp(x, first).backward()
    ddp(x, last).backward()
    grad, both = model[0].weight.grad, [torch.zeros(1, 1), torch.zeros(1, 1)]
    dist.all_gather(both, torch.zeros(1, 1) if grad is None else grad)
    return [each.item() for each in both]


dist.init_process_group("gloo")
schedules = {
    "both ranks, first micro-batch": [(0, 1), (0, 1)],
    "rank 0 alone, first micro-batch": [(0, 1), (1, 1)],
    "both ranks, last micro-batch": [(1, 0), (1, 0)],
    "rank 0 first, rank 1 last": [(0, 1), (1, 0)],
}
ways = {
    "no_sync": {},
    "bucket view": {"gradient_as_bucket_view": True},
    "always sync": {"no_sync": False},
    "zero term": {"kind": ZeroTerm},
}
table = {
    way: {name: gradients(tasks, **options) for name, tasks in schedules.items()}
    for way, options in ways.items()
}
if dist.get_rank() == 0:
    print(json.dumps(table))
dist.barrier()
