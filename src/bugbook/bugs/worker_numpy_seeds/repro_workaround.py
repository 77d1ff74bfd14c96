"""This passes if the workaround cures the repro, and the seed still decides the run."""

# --- The workaround
import numpy as np
import torch


def seed_numpy(worker):  # DataLoader(..., worker_init_fn=seed_numpy)
    np.random.seed(torch.initial_seed() % 2**32)


# --- The repro, with it
class Draws(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return np.random.randint(2**62), torch.randint(2**62, ())


def load(worker_init_fn):
    torch.manual_seed(0)
    options = {"num_workers": 2, "multiprocessing_context": "fork"}
    loader = torch.utils.data.DataLoader(Draws(), worker_init_fn=worker_init_fn, **options)
    return np.array([[int(draw) for draw in sample] for epoch in range(3) for sample in loader]).T


draws, from_torch = load(seed_numpy)
assert len(set(draws)) == len(draws), f"only {len(set(draws))} of {len(draws)} draws are distinct"
assert (load(seed_numpy)[0] == draws).all(), "the seed no longer decides the run"

# --- A near miss: torch's own generator, which was seeded already
assert (load(None)[1] == from_torch).all()
