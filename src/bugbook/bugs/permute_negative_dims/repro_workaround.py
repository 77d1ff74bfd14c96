"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def permute(x, dims):  # in place of x.permute(dims)
    return x.permute(*[range(x.dim())[dim] for dim in dims])


# --- The repro, with it
u, incoming = torch.zeros(3, 3, requires_grad=True), torch.arange(9.0).view(3, 3)
permute(u, (-1, -2)).backward(incoming)
assert torch.equal(u.grad, incoming.t())

# --- A near miss: dims that are not negative, and dims that are out of range
x = torch.randn(2, 3, 4)
assert permute(x, (2, 0, 1)).is_set_to(x.permute(2, 0, 1))
for dims in ((3, 1, 2), (-4, 0, 1)):
    try:
        permute(x, dims)
    except IndexError:
        continue
    raise AssertionError(f"{dims} was accepted")
