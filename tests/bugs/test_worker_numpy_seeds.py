import numpy as np
import pytest
import torch
from torch.utils.data._utils import worker

from bugbook.bugs.worker_numpy_seeds import fix

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Draws(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return np.random.rand()


def load(loader, **options):
    options = {"num_workers": 2, "multiprocessing_context": "fork", **options}
    generator = torch.Generator().manual_seed(0)
    samples = loader(Draws(), batch_size=None, generator=generator, **options)
    return [draw for _ in range(2) for draw in samples]


def test_where_torch_does_not_seed_numpy_it_draws_what_a_newer_torch_does(monkeypatch):
    expected = load(torch.utils.data.DataLoader)
    monkeypatch.setattr(worker, "HAS_NUMPY", False)  # as before 1.9
    assert len(set(load(torch.utils.data.DataLoader))) == 2
    assert load(fix.SeedingLoader) == expected
    assert len(set(expected)) == 8


def test_the_users_own_function_has_the_last_word():
    drawn = load(fix.SeedingLoader, worker_init_fn=np.random.seed)
    assert drawn[:2] == [np.random.RandomState(seed).rand() for seed in (0, 1)]


def test_without_workers_nothing_is_seeded():
    np.random.seed(0)
    drawn = load(fix.SeedingLoader, num_workers=0, multiprocessing_context=None)
    assert drawn == np.random.RandomState(0).rand(8).tolist()
