"""Time a step of gradient accumulation on two ranks, in three ways, and print JSON."""

import contextlib
import json
import statistics
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from bugbook.bugs.ddp_no_sync_drift import fix


class Heads(torch.nn.ModuleList):
    def forward(self, x: torch.Tensor, task: int) -> torch.Tensor:
        return torch.sum(self[task](x))


def wrap(wrapper: type[DistributedDataParallel]) -> DistributedDataParallel:
    return wrapper(Heads(torch.nn.Linear(512, 512) for _ in range(4)), find_unused_parameters=True)


def step(count: int, ddp: DistributedDataParallel, no_sync: bool) -> float:
    dist.barrier()
    start = time.perf_counter()
    ddp.zero_grad()
    for index in range(count):
        with ddp.no_sync() if no_sync and index < count - 1 else contextlib.nullcontext():
            ddp(torch.ones(64, 512), index % 2).backward()
    return time.perf_counter() - start


if __name__ == "__main__":
    dist.init_process_group("gloo")
    ways = {
        "torch: no_sync": (wrap(DistributedDataParallel), True),
        "workaround: always sync": (wrap(DistributedDataParallel), False),
        "fix": (wrap(fix.DistributedDataParallel), True),
    }
    seconds: dict[str, dict[int, float]] = {name: {} for name in ways}
    for count in (1, 2, 4, 8):
        rounds = [{name: step(count, *way) for name, way in ways.items()} for _ in range(9)]
        for name in ways:
            seconds[name][count] = statistics.median(times[name] for times in rounds)
    if dist.get_rank() == 0:
        print(json.dumps(seconds))
    dist.barrier()
