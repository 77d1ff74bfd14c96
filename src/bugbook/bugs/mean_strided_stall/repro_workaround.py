"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def mean(x, dim=None, keepdim=False):  # in place of torch.mean
    assert x.is_floating_point()
    dim = tuple(range(x.dim())) if dim is None else dim
    return x.double().mean(dim, keepdim).to(x.dtype)


# --- The repro, with it
torch.set_num_threads(1)
xy = torch.ones(2**24 + 2**20, 3)[:, :2]  # just enough rows to stall a float32 total
assert mean(xy).item() == 1, f"the mean of {xy.numel():,} ones is {mean(xy).item()}"
pairs = torch.full((2**20, 3, 2), 0.1)  # contiguous, but the reduced dims lie apart
assert (mean(pairs, (0, 2)) - 0.1).abs().max() < 1e-7

# --- A near miss: short means
x = torch.randn(4, 3, 5, requires_grad=True)
for args in ((), (1,), ((0, -1), True)):
    ours, theirs = mean(x, *args), x.mean(*args)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert torch.allclose(ours, theirs, atol=1e-6)
    assert torch.allclose(*(torch.autograd.grad(y.sum(), x)[0] for y in (ours, theirs)))
