"""This passes if the workaround gives the mean. No build with the bug can be installed."""

import torch


# --- The workaround
def mean(x):  # in place of x.mean()
    assert x.is_floating_point()
    # A float16 sum would overflow, and the CPU's float32 total can stall.
    wide = torch.float32 if x.is_cuda and x.dtype != torch.float64 else torch.float64
    return (x.sum(dtype=wide) / x.numel()).to(x.dtype)


# --- The repro, with it, at a size whose values dry GPUs keep
assert abs(mean(torch.ones(819_200, device="cuda")).item() - 1) < 1e-4

# --- Near misses: a short mean, a sum too large for a half, and a long slice on the CPU
x = torch.randn(4, 3, 5, device="cuda")
assert mean(x).dtype == x.dtype
assert torch.allclose(mean(x), x.mean(), atol=1e-6)
assert mean(torch.full((70_000,), 64.0, device="cuda").half()).item() == 64
assert abs(mean(torch.full((2**20, 3), 0.1)[:, :2]).item() - 0.1) < 1e-7
