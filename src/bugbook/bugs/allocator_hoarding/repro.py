"""This passes if torch reserves at most three times what its tensors ever needed at once."""

import torch

MIB = 2**20
new = torch.empty(1, 2 * MIB, dtype=torch.uint8, device="cuda")
cache = new
for _ in range(31):
    cache = torch.cat([cache, new])  # the old one is freed each time

needed = torch.cuda.max_memory_allocated() // MIB
memory_reserved = getattr(torch.cuda, "memory_reserved", None) or torch.cuda.memory_cached
reserved = memory_reserved() // MIB
assert reserved <= 3 * needed, f"{reserved} MiB reserved, for tensors that peaked at {needed} MiB"
