"""The watcher of kept batches that hold files open."""

import linecache
import re
import resource
from collections import deque
from itertools import islice
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import bugbook
from bugbook import fixes

BUG = "kept_batches_open_files"


def loader(batches=300, **options):
    return DataLoader(TensorDataset(torch.arange(batches)), **{"num_workers": 1, **options})


def hits_of(program):
    with bugbook.audit() as audit:
        program()
    assert BUG not in audit.not_watched
    return [hit for hit in audit.hits if hit.bug == BUG]


def test_the_loop_that_keeps_is_the_hit_and_the_forecast_fits():
    opened = len(list(Path("/dev/fd").iterdir()))

    def program():
        kept = [labels.numpy() for (labels,) in loader()]
        return kept, sum(1 for _ in loader(20))

    (hit,) = hits_of(program)
    assert "labels.numpy()" in linecache.getline(hit.file, hit.line)
    batches, files, left, limit = map(int, re.findall(r"\d+", hit.seen.replace(",", "")))
    assert 256 < batches == files < 300
    assert limit == resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    assert left == pytest.approx(limit - opened - files, abs=40)


def test_it_adds_up_over_epochs_and_new_loaders():
    assert len(hits_of(lambda: [list(loader(100)) for _ in range(3)])) == 1


def in_windows():
    """As a trainer does that counts the labels of an accumulated step beforehand."""
    batches = iter(loader())
    while window := list(islice(batches, 100)):
        assert len(window) == 100


def views_of_one_storage():
    rows = TensorDataset(torch.zeros(300, 2).share_memory_())
    return list(DataLoader(rows, batch_size=None, num_workers=1))


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda: list(map(fixes.unshared, loader())), id="fix"),
        pytest.param(lambda: deque(loader(), maxlen=50), id="bounded"),
        pytest.param(lambda: list(loader(num_workers=0)), id="no workers"),
        in_windows,
        views_of_one_storage,
    ],
)
def test_near_misses_are_silent(program):
    assert hits_of(program) == []
