"""This passes if attention with five dims allocates less than half of what its scores take."""

import os

import torch
import torch.nn.functional as F

os.environ["KINETO_LOG_LEVEL"] = "6"  # keep the profiler quiet
torch.set_num_threads(1)  # the fused kernel has a buffer for each thread


def mib_allocated(x):
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        F.scaled_dot_product_attention(x, x, x)
    return sum(max(event.self_cpu_memory_usage, 0) for event in profile.function_events) / 2**20


x = torch.ones(1, 2, 2048, 32)  # batch, heads, tokens, width
four, five = mib_allocated(x), mib_allocated(x.unsqueeze(0))
print(f"{four:.1f} MiB with four dims, {five:.1f} MiB with five")
assert five < 16, "attention stored every score"  # they take 32 MiB
