"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import os

import torch


# --- The workaround
def matmul(a, b):  # in place of a @ b
    if min(a.dim(), b.dim()) < 2 or a.size(-1) != b.size(-2):
        return a @ b  # a vector, or a mistake that einsum would broadcast away
    return torch.einsum("...ij,...jk->...ik", a, b).contiguous()


# --- The repro, with it
os.environ["KINETO_LOG_LEVEL"] = "6"  # keep the profiler quiet
a, b = torch.ones(128, 16, 1, 100), torch.ones(16, 100, 100)
with torch.autograd.profiler.profile(profile_memory=True) as profile:
    c = matmul(a, b)
needed = 4 * (a.numel() + b.numel() + c.numel()) / 2**20
largest = max(event.self_cpu_memory_usage for event in profile.function_events) / 2**20
assert largest < 4 * needed, f"one allocation of {largest:.0f} MiB for {needed:.0f} MiB of data"
assert c.view(128, -1).eq(100).all()

# --- Near misses: other broadcasts or none, and vectors
for left in ((8, 4, 3, 5), (8, 1, 3, 5), (3, 5), (5,)):
    for right in ((8, 4, 5, 2), (4, 5, 2), (5, 2), (5,)):
        both = [torch.randn(shape).double().requires_grad_() for shape in (left, right)]
        results = [f(*both) for f in (matmul, torch.matmul)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.view(-1).sum(), both) for y in results))
