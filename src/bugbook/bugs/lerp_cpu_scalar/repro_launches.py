"""Print each way's kernel launches, and the host's waits. Only dry GPUs count the launches."""

import ctypes
import json
import warnings

import torch

launches_on = ctypes.CDLL(None).dry_gpu_launches
x, one = torch.ones(8, device="cuda"), torch.tensor(1.0)
moved = one.to(x.device)
ways = {
    "torch: moved once": lambda: torch.lerp(moved, x, 0.25),
    "workaround: moved at each call": lambda: torch.lerp(one.to(x.device), x, 0.25),
    "the formula": lambda: one + 0.25 * (x - one),
}

torch.cuda.set_sync_debug_mode("warn")
counts = {}
for name, way in ways.items():
    before = launches_on(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        way()
    waits = sum("synchronizing" in str(warning.message) for warning in caught)
    counts[name] = {"kernel launches": launches_on(0) - before, "waits for the GPU": waits}
print(json.dumps(counts))
