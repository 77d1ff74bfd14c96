"""The watchers of loading and saving data."""

import io
import linecache
import random
import re

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

import bugbook
from bugbook import fixes

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def hits_of(bug, audit):
    """What was seen, once each hit is known to be at a line that says so."""
    assert not [why for why in audit.not_watched.get(bug, []) if "watcher failed" in why]
    hits = [hit for hit in audit.hits if hit.bug == bug]
    assert all(linecache.getline(hit.file, hit.line).endswith("# here\n") for hit in hits)
    return [hit.seen for hit in hits]


def load(dataset, epochs=1, kind=DataLoader, **options):
    options = {"batch_size": 2, "num_workers": 2, "multiprocessing_context": "fork"} | options
    loader, batches = kind(dataset, **options), []  # here
    for _ in range(epochs):
        batches += loader
    return batches


def repeats(*args, **options):
    with bugbook.audit() as audit:
        load(*args, **options)
    return hits_of("worker_generator_copies", audit)


class Noisy(Dataset):
    def __init__(self, rng, draw=lambda rng, index: rng.random()):
        self.rng, self.draw = rng, draw

    def __len__(self):
        return 24

    def __getitem__(self, index):
        return float(self.draw(self.rng, index))


SHARED = np.random.default_rng(0)
REPEATING = {
    "default_rng": lambda: Noisy(np.random.default_rng()),
    "Random": lambda: Noisy(random.Random(0), lambda rng, i: rng.gauss(0, 1)),
    "torch": lambda: Noisy(torch.Generator(), lambda rng, i: torch.rand(i, generator=rng).sum()),
    "a global": lambda: Noisy(None, lambda rng, i: SHARED.random()),
    "uneven": lambda: Noisy(np.random.RandomState(0), lambda rng, i: rng.randn(i + 1).sum()),
    "large": lambda: Noisy(np.random.default_rng(0), lambda rng, i: rng.random(10**6).sum()),
    "late": lambda: Noisy(np.random.default_rng(0), lambda rng, i: i >= 16 and rng.integers(9)),
}


@pytest.mark.parametrize("make", REPEATING.values(), ids=REPEATING)
def test_a_generator_that_is_copied_into_each_worker(make):
    (seen,) = repeats(make())
    assert seen.startswith("workers 0 and 1 drew the same numbers")


def test_one_worker_repeats_the_last_epoch_unless_it_persists():
    options = {"epochs": 2, "num_workers": 1, "sampler": Rotating()}
    (seen,) = repeats(Noisy(random.Random(0)), **options)
    assert seen.startswith("two epochs of worker 0")
    assert repeats(Noisy(random.Random(0)), persistent_workers=True, **options) == []


class Rotating:
    def __init__(self):
        self.order = list(range(24))

    def __iter__(self):
        self.order = self.order[1:] + self.order[:1]
        return iter(self.order)


def reseed(worker):
    get_worker_info().dataset.rng.seed(torch.initial_seed())


def once(action):
    done = []

    def draw(rng, index):
        done.append(done or action(rng))
        return 0 if action is split else rng.random()

    return draw


def split(rng):
    rng.sample(range(24), 12)


class Shards(IterableDataset):
    rng = random.Random(0)

    def __iter__(self):
        return iter([self.rng.random() for _ in range(24)][get_worker_info().id :: 2])


RIGHT = {
    "unused": (lambda rng, i: np.random.rand() + random.random(), {}),
    "worker_init_fn": (lambda rng, i: rng.random(), {"worker_init_fn": reseed}),
    "the fix": (lambda rng, i: rng.random(), {"kind": fixes.DataLoader}),
    "seeded by index": (lambda rng, i: rng.seed(i) or rng.random(), {"shuffle": True}),
    "seeded by group": (lambda rng, i: rng.seed(i // 4) or rng.random(), {}),
    "seeded at first use": (once(lambda rng: reseed(None)), {}),
    "a split at first use": (once(split), {}),
    "fixed validation noise": (lambda rng, i: rng.random(), {"num_workers": 1}),
}


@pytest.mark.parametrize(("draw", "options"), RIGHT.values(), ids=RIGHT)
def test_generators_that_are_used_rightly(draw, options):
    assert repeats(Noisy(random.Random(0), draw), epochs=2, **options) == []


def test_workers_of_a_stream_may_draw_alike():
    assert repeats(Shards()) == []


@pytest.mark.parametrize("name", ["Random", "torch", "uneven"])
def test_watching_leaves_the_draws_as_they_were(name):
    with bugbook.audit():
        watched = load(REPEATING[name]())
    assert torch.equal(torch.cat(watched), torch.cat(load(REPEATING[name]())))


def saved(obj, save=torch.save, times=1, **options):
    with bugbook.audit() as audit:
        for _ in range(times):
            save(obj, io.BytesIO(), **options)  # here
    return hits_of("saved_view_storage", audit)


@pytest.fixture(scope="module")
def table():
    return torch.zeros(2048, 4096)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_with_a_slice_of_a_table(table, zipped):
    checkpoint = {"step": 3, "head": torch.nn.Parameter(table[:256])}
    (seen,) = saved(checkpoint, _use_new_zipfile_serialization=zipped)
    assert seen == "32 MiB of storage was written for 4 MiB of tensors"


def test_small_files_are_a_hit_once_they_add_up():
    row = torch.zeros(256, 4096)[0]
    assert saved(row, times=4) == []
    assert saved(row, times=5) == [
        "20 MiB of storage was written for 0.078 MiB of tensors, in 5 files"
    ]


def test_storage_that_is_used_or_is_not_written(table):
    assert saved([table[0], table]) == []
    assert saved(table.chunk(64, dim=1)) == []
    assert saved(table[:1500]) == []
    assert saved([(raw := table.view(torch.uint8))[0], raw.untyped_storage()]) == []
    assert saved(table.to("meta")[0]) == []
    assert saved(table[0].clone()) == []
    assert saved([table[0], table[:, 7]], save=fixes.save) == []


class Captions(Dataset):
    def __init__(self, rows, unread=()):
        self.rows, self.unread, self.cache = rows, unread, []

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return len(self.rows[index])


class Texts(Captions):
    def __getitem__(self, index):
        return len(self.rows[index]["text"])


class Caching(Captions):
    def __getitem__(self, index):
        self.cache.append(b"x" * 2**20)
        return 0


def captions(number=50_000):
    return [f"{i:01000}" for i in range(number)]


def copies(dataset, batch_size=2000, **options):
    with bugbook.audit() as audit:
        load(dataset, batch_size=batch_size, num_workers=1, **options)
    return hits_of("dataloader_worker_copies", audit)


@pytest.mark.parametrize(
    "make",
    [
        Captions,
        lambda rows: Captions(np.array(rows, dtype=object)),
        lambda rows: Texts([{"text": row} for row in rows]),
    ],
    ids=["list", "array", "dicts"],
)
def test_a_worker_that_copies_the_objects_that_it_reads(make):
    (seen,) = copies(make(captions()))
    copied, size = map(int, re.findall(r"(\d+) MiB", seen))
    assert 16 <= copied < size
    assert 45 <= size <= 60
    assert not seen.endswith("batch 1")


def test_workers_that_copy_little():
    assert copies(Captions(captions(5000))) == []
    assert copies(Captions(captions(100) * 1000)) == []
    assert copies(Captions(np.array(captions(), dtype="S"))) == []
    assert copies(Captions(fixes.PackedList(captions()))) == []
    assert copies(Captions(captions()), sampler=range(2000), batch_size=100) == []
    assert copies(Caching(range(64), unread=captions()), batch_size=4) == []
