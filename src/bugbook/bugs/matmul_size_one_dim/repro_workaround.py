"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import os

import torch


# --- The workaround
def matmul(x, weight):  # in place of x @ weight
    if x.dim() < 3 or weight.dim() > 2:
        return x @ weight
    return (x.flatten(0, -2) @ weight).unflatten(0, x.shape[:-1])


# --- The repro, with it
os.environ["KINETO_LOG_LEVEL"] = "6"  # keep the profiler quiet
x, weight = torch.ones(1, 64, 32).transpose(0, 1), torch.ones(32, 32)
with torch.autograd.profiler.profile() as profile:
    matmul(x, weight)
assert not any("bmm" in event.name for event in profile.function_events), "matmul chose bmm"

# --- Near misses: more sequences or none, and a vector or a stack as the weight
for sequences in (0, 1, 2):
    for shape in ((6, 5), (6,), (4, 6, 5)):
        x, weight = torch.randn(sequences, 4, 6).transpose(0, 1), torch.randn(shape)
        torch.testing.assert_close(matmul(x, weight), x @ weight)
        assert matmul(x, weight).is_contiguous()
