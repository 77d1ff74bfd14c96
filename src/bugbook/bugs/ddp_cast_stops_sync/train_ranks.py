"""Train on two ranks in three ways, and print JSON of rank 0's losses and the replicas' gap."""

import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def train(cast: bool, wrap_again: bool) -> dict[str, list[float]]:
    torch.manual_seed(0)
    model = torch.nn.Linear(32, 1, bias=False)
    shard, unseen = torch.randn(2, 24, 32)[dist.get_rank()], torch.randn(1000, 32)
    ddp = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.8)
    curves: dict[str, list[float]] = {"training": [], "test": [], "gap": []}
    for step in range(60):
        if cast and step == 5:
            model.double().float()
            if wrap_again:
                ddp = DistributedDataParallel(model)
        optimizer.zero_grad()
        loss = (ddp(shard)[:, 0] - shard.sum(1)).square().mean()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            replicas = [torch.empty_like(model.weight) for _ in range(2)]
            dist.all_gather(replicas, model.weight)
            curves["gap"].append(torch.dist(replicas[0], replicas[1]).item())
            curves["test"].append((model(unseen)[:, 0] - unseen.sum(1)).square().mean().item())
            curves["training"].append(loss.item())
    return {name: [float(f"{x:.4g}") for x in curve] for name, curve in curves.items()}


if __name__ == "__main__":
    rank, store = int(os.environ["RANK"]), Path(f"store-{os.getppid()}").resolve()
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    runs = [train(False, False), train(True, False), train(True, True)]
    if rank == 0:
        print(json.dumps(runs))
    dist.barrier()
