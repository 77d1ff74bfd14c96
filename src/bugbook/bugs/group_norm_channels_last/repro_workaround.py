"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def normalize(norm, x):  # in place of norm(x)
    return norm(x.clone(memory_format=torch.contiguous_format))


# --- The repro, with it, and a permuted image of one channel, which counts as contiguous
torch.set_num_threads(1)
torch.manual_seed(0)
for channels, groups in ((16, 4), (1, 1)):
    x = (1000 + torch.randn(2, 128, 128, channels)).permute(0, 3, 1, 2)
    norm = torch.nn.GroupNorm(groups, channels, affine=False)
    error = (normalize(norm, x) - norm(x.double())).abs().max().item()
    assert error < 0.01, f"with {channels} channels the error is {error:.0e}"

# --- A near miss: a small image with a mean of 0
norm, x = torch.nn.GroupNorm(2, 4), torch.randn(2, 8, 8, 4).permute(0, 3, 1, 2).requires_grad_()
results = [normalize(norm, x), norm(x)]
torch.testing.assert_close(*results)
torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in results))
