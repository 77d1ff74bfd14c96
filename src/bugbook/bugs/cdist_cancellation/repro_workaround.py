"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def cdist(x1, x2, p=2.0):  # in place of torch.cdist
    return torch.cdist(x1, x2, p, compute_mode="donot_use_mm_for_euclid_dist")


# --- The repro, with it, and the same for timestamps in float64
torch.manual_seed(0)
places = torch.tensor([48.8, 2.3]) + 0.05 * torch.rand(34, 2)
times = 1.7e9 + 60 * torch.rand(34, 1, dtype=torch.float64)
for points in (places, times):
    depots, addresses = points[:8], points[8:]
    nearest = (addresses[:, None] - depots).norm(dim=2).argmin(1)
    assert torch.equal(cdist(addresses, depots).argmin(1), nearest), "wrong nearest neighbours"

# --- A near miss: a batch of points around the origin
x, y = torch.randn(2, 30, 8, requires_grad=True), torch.randn(40, 8, requires_grad=True)
results = [f(x, y) for f in (cdist, torch.cdist)]
torch.testing.assert_close(*results)
torch.testing.assert_close(*(torch.autograd.grad(d.mean(), (x, y)) for d in results))
