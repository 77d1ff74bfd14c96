"""This passes if no random number comes twice, in three epochs with two workers."""

import numpy as np
from torch.utils.data import DataLoader, Dataset


class Draws(Dataset):
    def __init__(self):
        self.rng = np.random.default_rng()

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.rng.integers(2**62)


loader = DataLoader(Draws(), num_workers=2, multiprocessing_context="fork")
draws = [int(draw) for epoch in range(3) for draw in loader]
assert len(set(draws)) == len(draws), f"only {len(set(draws))} of {len(draws)} draws are distinct"
