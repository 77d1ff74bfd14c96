"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def heaviside(x, values):  # in place of torch.heaviside
    if values.dim() == 0 and x.is_cuda:
        values = values.to(x.device)
    elif x.dim() == 0 and values.is_cuda:
        x = x.to(values.device)
    return torch.heaviside(x, values)


# --- The repro, with it
x = torch.tensor([-1.5, 0.0, 2.0], device="cuda")
half = torch.tensor(0.5)  # 0-dim, on the CPU
assert heaviside(x, half).device == x.device
assert heaviside(half, x).device == x.device
assert heaviside(half, x[0]).device == x.device

# --- A near miss: both operands on one device
assert heaviside(x, x).device == x.device
assert heaviside(torch.tensor([-1.5, 0.0, 2.0]), half).tolist() == [0, 0.5, 1]
