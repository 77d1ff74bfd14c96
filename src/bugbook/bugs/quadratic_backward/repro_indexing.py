"""This passes if the backward pass of x[t] in a loop allocates in proportion to the length."""

import os

import torch

os.environ["KINETO_LOG_LEVEL"] = "6"  # keep the profiler quiet


def backward_bytes(steps):
    x = torch.ones(steps, 256, requires_grad=True)
    loss = sum(x[t] for t in range(steps)).sum()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        torch.autograd.grad(loss, x, retain_graph=True)
    return sum(max(event.self_cpu_memory_usage, 0) for event in profile.function_events)


growth = backward_bytes(200) / backward_bytes(50)
print(f"4 times the length allocates {growth:.1f} times the bytes")
assert growth < 8, "the backward pass is quadratic"
