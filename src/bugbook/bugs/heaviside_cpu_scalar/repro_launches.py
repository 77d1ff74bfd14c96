"""Print each way's kernel launches, and the host's waits. Only dry GPUs count the launches."""

import ctypes
import json
import warnings

import torch

launches_on = ctypes.CDLL(None).dry_gpu_launches
x, half = torch.ones(8, device="cuda"), torch.tensor(0.5)
moved = half.to(x.device)
ways = {
    "torch: the scalar by value": lambda: torch.heaviside(x, half),
    "workaround: moved at each call": lambda: torch.heaviside(x, half.to(x.device)),
    "moved once": lambda: torch.heaviside(x, moved),
    "made on the GPU": lambda: torch.heaviside(x, x.new_full((), 0.5)),
    "comparisons": lambda: (x > 0).to(x.dtype).masked_fill_(x == 0, 0.5),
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
