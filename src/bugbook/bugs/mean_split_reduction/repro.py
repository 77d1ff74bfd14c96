"""This passes if the mean of ones is 1."""

import torch

count = 838_860_800  # 3.4 GB of float32, too far for a signed 32-bit byte offset
mean = torch.ones(count, device="cuda").mean().item()
assert abs(mean - 1) < 1e-4, f"the mean of {count:,} ones is {mean}"
