import random
from functools import cached_property, partial
from types import ModuleType

import numpy as np
import pytest
import torch

from bugbook.bugs.worker_generator_copies import fix

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Draws(torch.utils.data.Dataset):
    """A sample has a draw from each function."""

    def __init__(self, *draws):
        self.draws = draws

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return tuple(float(draw()) for draw in self.draws)


def every_kind():
    return Draws(
        np.random.default_rng(0).random,
        np.random.Generator(np.random.Philox(0)).random,
        np.random.RandomState(0).rand,
        random.Random(0).random,
        partial(torch.rand, (), dtype=torch.float64, generator=torch.Generator().manual_seed(0)),
    )


def load(dataset, loader=fix.DataLoader, seed=0, epochs=2, **options):
    options = {"num_workers": 2, "multiprocessing_context": "fork", **options}
    generator = torch.Generator().manual_seed(seed)
    samples = loader(dataset, batch_size=None, generator=generator, **options)
    return np.array([sample for _ in range(epochs) for sample in samples])


@pytest.mark.parametrize("persistent", [False, True])
def test_no_draw_repeats_where_torchs_do(persistent):
    ours = load(every_kind(), persistent_workers=persistent)
    theirs = load(every_kind(), torch.utils.data.DataLoader, persistent_workers=persistent)
    assert len(np.unique(ours)) == ours.size
    assert all(len(np.unique(column)) < len(column) for column in theirs.T)


def test_a_spawned_worker_reseeds_the_copy_that_it_uses():
    def draws(context):
        # Lighter than this module's class, which a spawned worker would have to import.
        dataset = torch.utils.data.Subset([np.random.default_rng(0)], [0])
        options = {"collate_fn": np.random.Generator.random, "multiprocessing_context": context}
        return load(dataset, epochs=1, num_workers=1, **options).tolist()

    assert draws("spawn") == draws("fork") != [np.random.default_rng(0).random()]


def test_the_seed_decides_the_run():
    first, again, other = (load(every_kind(), seed=seed, epochs=1) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


def test_only_generators_that_were_alike_stay_alike():
    image, mask, other = load(Draws(*(np.random.default_rng(s).random for s in (1, 1, 2)))).T
    assert (image == mask).all()
    assert (image != other).all()


def test_global_generators_draw_what_they_do_with_torch():
    dataset = Draws(lambda: np.random.rand(), lambda: random.random(), lambda: torch.rand(()))
    assert (load(dataset) == load(dataset, torch.utils.data.DataLoader)).all()


def test_without_workers_nothing_changes():
    options = {"num_workers": 0, "multiprocessing_context": None}
    expected = load(every_kind(), torch.utils.data.DataLoader, **options)
    assert (load(every_kind(), **options) == expected).all()


def test_the_users_own_function_has_the_last_word():
    drawn = load(Draws(lambda: np.random.rand()), epochs=1, worker_init_fn=np.random.seed)
    assert drawn[:2, 0].tolist() == [np.random.RandomState(worker).rand() for worker in (0, 1)]


def test_the_search_follows_closures_and_survives_cycles():
    inner, outer = random.Random(0), torch.Generator()
    ring = [{"transform": lambda: inner.random()}, {"generator": outer}, np, Draws]
    ring.append(ring)
    assert set(map(id, fix.generators_in(ring))) == {id(inner), id(outer)}


def test_bad_arguments_are_refused_as_by_torch():
    with pytest.raises(ValueError, match="num_workers"):
        fix.DataLoader(Draws(), num_workers=-1)


class Shards(torch.utils.data.IterableDataset):
    def __init__(self, order):
        self.order = order

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        return iter(self.order(20)[worker.id :: worker.num_workers])


def test_workers_that_may_have_to_shuffle_alike_are_refused():
    with pytest.raises(NotImplementedError, match="would lose samples"):
        load(Shards(np.random.default_rng(0).permutation))


def test_an_iterable_dataset_without_a_generator_is_loaded_whole():
    rng = np.random.default_rng(0)
    drawn = load(Shards(range), epochs=1, collate_fn=lambda index: index + rng.random())
    assert sorted(drawn.astype(int)) == list(range(20))
    assert len(set((drawn % 1).round(9))) == 20


GLOBAL = np.random.default_rng(0)
helpers = ModuleType("helpers")
helpers.rng = random.Random(0)


def jitter():
    return sum(GLOBAL.random() for _ in range(2))


class Base(Draws):
    shared = np.random.default_rng(1)

    def __getitem__(self, index):
        return jitter(), self.shared.random(), helpers.rng.random()


def test_generators_of_a_module_or_a_class_do_not_repeat():
    drawn = load(type("Derived", (Base,), {})())
    assert len(np.unique(drawn)) == drawn.size


def test_other_ways_to_hold_and_use_one():
    parent, held = np.random.default_rng(0), np.array([random.Random(0)])
    modern, cached = np.random.RandomState(np.random.PCG64(0)), np.random.RandomState(0)
    cached.randn()  # it makes two, and keeps the second
    draws = [lambda: parent.spawn(1)[0].random(), lambda: held[0].random()]
    drawn = load(Draws(*draws, modern.rand, cached.randn))
    assert len(np.unique(drawn)) == drawn.size


def test_global_generators_that_the_dataset_holds_are_left_to_torch():
    ours = partial(torch.rand, (), generator=torch.default_generator)
    dataset = Draws(np.random.rand, random.random, ours)
    assert (load(dataset) == load(dataset, torch.utils.data.DataLoader)).all()


def test_persistent_workers_are_searched_once(monkeypatch):
    searches = []
    monkeypatch.setattr(fix, "_reached", lambda *objects: searches.append(objects) or [])
    load(Draws(), persistent_workers=True)
    assert len(searches) == 2  # of the dataset, and of worker_init_fn


class SplitOnFirstUse(torch.utils.data.Dataset):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    @cached_property
    def order(self):
        return self.rng.permutation(20).tolist()

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return self.order[index]


class Inheriting(SplitOnFirstUse):
    def __getitem__(self, index):
        return super().__getitem__(index)


@pytest.mark.parametrize("dataset", [Inheriting(), SplitOnFirstUse() + SplitOnFirstUse()])
def test_a_shuffle_that_the_workers_must_agree_on_is_refused(dataset):
    with pytest.raises(NotImplementedError, match="would lose samples"):
        iter(fix.DataLoader(dataset, num_workers=2, multiprocessing_context="fork"))
