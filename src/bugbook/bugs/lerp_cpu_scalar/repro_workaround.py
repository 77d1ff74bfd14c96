"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def lerp(start, end, weight):  # in place of torch.lerp
    gpus = [x.device for x in (start, end, weight) if torch.is_tensor(x) and x.is_cuda]
    if gpus:
        start, end = (x.to(gpus[0]) if x.dim() == 0 else x for x in (start, end))
    return torch.lerp(start, end, weight)


# --- The repro, with it, and the scalar in the other positions
x, one = torch.ones(3, device="cuda"), torch.tensor(1.0, requires_grad=True)
for operands in ((one, x, 0.5), (x, one, 0.5), (one, x, x), (x, one, x), (one, one, x)):
    result = lerp(*operands)
    assert (result.device, result.shape) == (x.device, x.shape)
    assert torch.autograd.grad(result.sum(), one)[0].device == one.device

# --- Near misses: no scalar, and no GPU
assert lerp(x, x, 0.5).device == x.device
assert lerp(one, torch.ones(3), 0.5).device == one.device
