"""Print how many kernels one step of Adam launches. Only dry GPUs keep that count."""

import ctypes
import json

import torch

launches_on = ctypes.CDLL(None).dry_gpu_launches


def launches(layers, per_group=None, **options):
    weights = [torch.ones(256, 256, device="cuda", requires_grad=True) for _ in range(layers)]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    size = per_group or layers  # torch steps one group at a time, as fix.py does one bucket
    groups = [{"params": weights[i : i + size]} for i in range(0, layers, size)]
    optimizer = torch.optim.Adam(groups, **options)
    optimizer.step()  # the first step also makes the state
    before = launches_on(0)
    optimizer.step()
    return launches_on(0) - before


ways = {
    "torch: foreach=True": {"foreach": True},
    "workaround: foreach=False": {"foreach": False},
    "fused=True": {"fused": True},
    "fix: buckets of 8 layers": {"foreach": True, "per_group": 8},
}
counts = {name: {n: launches(n, **way) for n in (8, 16, 32, 64)} for name, way in ways.items()}
print(json.dumps(counts))
