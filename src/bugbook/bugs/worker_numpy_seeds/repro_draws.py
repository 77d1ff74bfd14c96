"""Print each sample's epoch, its worker, and a draw from NumPy's, Python's and torch's globals."""

import random

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info


class Draws(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return get_worker_info().id, np.random.rand(), random.random(), torch.rand(()).item()


np.random.seed(0)
torch.manual_seed(0)
loader = DataLoader(Draws(), batch_size=None, num_workers=2, multiprocessing_context="fork")
for epoch in range(2):
    for sample in loader:
        print(epoch, *sample)
