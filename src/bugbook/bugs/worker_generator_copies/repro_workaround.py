"""This passes if the workaround cures the repro, and leaves a shuffle that must agree as it was."""

# --- The workaround
import numpy as np
import torch


def sample_rng():  # call it for each sample, in place of self.rng
    seed = torch.randint(2**62, (), device="cpu").item()
    return np.random.default_rng([seed, np.random.randint(2**31)])  # fresh even after manual_seed


# --- The repro, with it
class Draws(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return sample_rng().integers(2**62)


def load(dataset):
    options = {"batch_size": None, "num_workers": 2, "multiprocessing_context": "fork"}
    return list(torch.utils.data.DataLoader(dataset, **options))


draws = [int(draw) for epoch in range(3) for draw in load(Draws())]
assert len(set(draws)) == len(draws), f"only {len(set(draws))} of {len(draws)} draws are distinct"


# --- A near miss: workers that shuffle alike, and take a share each
class Shards(torch.utils.data.IterableDataset):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        for index in self.rng.permutation(100)[worker.id :: worker.num_workers].tolist():
            yield index, sample_rng().random()


np.random.seed(0)
torch.manual_seed(0)
indices, noise = zip(*load(Shards()))  # noqa: B905
assert sorted(indices) == list(range(100))
assert len(set(noise)) == 100
torch.manual_seed(0)
assert tuple(draw for _, draw in load(Shards())) == noise, "the seed no longer decides the run"
