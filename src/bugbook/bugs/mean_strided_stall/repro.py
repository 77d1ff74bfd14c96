"""This passes if the mean of ones is 1."""

import torch

torch.set_num_threads(1)  # as in a DataLoader worker
xy = torch.ones(2**25, 3)[:, :2]  # two of three columns, 384 MiB in all
mean = torch.mean(xy).item()
assert abs(mean - 1) < 1e-4, f"the mean of {xy.numel():,} ones is {mean:.4f}"
