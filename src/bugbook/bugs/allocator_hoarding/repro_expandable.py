"""The repro, with expandable segments."""

import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch

MIB = 2**20
new = torch.empty(1, 2 * MIB, dtype=torch.uint8, device="cuda")
cache = new
for _ in range(31):
    cache = torch.cat([cache, new])

needed, reserved = torch.cuda.max_memory_allocated() // MIB, torch.cuda.memory_reserved() // MIB
print(f"{reserved} MiB reserved, for tensors that peaked at {needed} MiB")
assert reserved <= 3 * needed, "expandable segments did not help"
