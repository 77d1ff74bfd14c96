"""This passes if the result is on x's GPU."""

import torch

x = torch.ones(3, device="cuda:1")  # while cuda:0 is the current device

y = 1 - x
assert y.device == x.device, f"x is on {x.device}, but 1 - x is on {y.device}"

y = torch.tensor(1.0) - x
assert y.device == x.device, f"x is on {x.device}, but torch.tensor(1.0) - x is on {y.device}"
