"""This passes if the mean of ones is 1."""

import torch

torch.set_num_threads(1)
count = 838_860_800
mean = torch.ones(1).expand(count).mean().item()  # expanded, so it takes no memory
assert abs(mean - 1) < 1e-4, f"the mean of {count:,} ones is {mean:.4f}"
