"""This passes if a CPU scalar works on either side."""

import torch

x = torch.tensor([-1.5, 0.0, 2.0], device="cuda")
half = torch.tensor(0.5)  # 0-dim, on the CPU

assert torch.heaviside(x, half).device == x.device
assert torch.heaviside(half, x).device == x.device
