"""This passes if the workaround cures the hoard, and the out-of-memory error at two sizes."""

import torch


# --- The workaround
def allocate(make, *args, **kwargs):  # allocate(optimizer.step), for the first step
    torch.cuda.empty_cache()  # first, while the old segments are still wholly free
    return make(*args, **kwargs)


# --- The repro, with it
MIB = 2**20


def tensor(mib):
    return torch.empty(1, mib * MIB, dtype=torch.uint8, device="cuda")


cache = new = tensor(2)
for _ in range(31):
    cache = allocate(torch.cat, [cache, new])

needed, reserved = torch.cuda.max_memory_allocated() // MIB, torch.cuda.memory_reserved() // MIB
assert reserved <= 3 * needed, f"{reserved} MiB reserved, for tensors that peaked at {needed} MiB"
del cache, new

# --- A small tensor that outlives a large one. max_split_size_mb:64 does not cure the second.
total = torch.cuda.get_device_properties(0).total_memory
for large, limit in ((160, 256), (60, 100)):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(limit * MIB / total)
    tensor(large)
    small = allocate(tensor, 8)
    tensor(large)
    del small

# --- A near miss: a result that needs a gradient, and is viewed
part = torch.ones(2, 3, device="cuda", requires_grad=True)
allocate(torch.cat, [part, part], dim=1).view(-1).sum().backward()
assert part.grad.shape == part.shape
