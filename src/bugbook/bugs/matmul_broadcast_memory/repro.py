"""This passes if no allocation is far larger than the operands and the result together."""

import os

import torch

os.environ["KINETO_LOG_LEVEL"] = "6"  # keep the profiler quiet
a, b = torch.ones(128, 16, 1, 100), torch.ones(16, 100, 100)

with torch.autograd.profiler.profile(profile_memory=True) as profile:
    c = a @ b

needed = 4 * (a.numel() + b.numel() + c.numel()) / 2**20
largest = max(event.self_cpu_memory_usage for event in profile.function_events) / 2**20
assert largest < 4 * needed, f"one allocation of {largest:.0f} MiB for {needed:.0f} MiB of data"
