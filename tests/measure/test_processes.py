import mmap
import os

import pytest
from torch.utils.data import DataLoader

from bugbook.catalog.records import Repro
from bugbook.core import host
from bugbook.core.errors import Unsupported, UsageError
from bugbook.measure.processes import memory_of, workers_by_batch
from bugbook.verdict.outcome import Verdict
from bugbook.verdict.reasons import Reason
from bugbook.verdict.runner import Runner

BLOCK = 8 * 2**20
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Hoard:
    """Keeps a new block for each sample that it gives."""

    def __init__(self):
        self.blocks = []

    def __len__(self):
        return 12

    def __getitem__(self, index):
        self.blocks.append(b"x" * BLOCK)
        return index


def forking(dataset, workers=1, **options):
    return DataLoader(dataset, num_workers=workers, multiprocessing_context="fork", **options)


def test_memory_counts_once_it_is_written():
    with mmap.mmap(-1, 8 * BLOCK, mmap.MAP_PRIVATE) as pages:
        before = memory_of([os.getpid()])
        pages.write(b"x" * 4 * BLOCK)
        after = memory_of([os.getpid()])
    assert after.private - before.private == pytest.approx(4 * BLOCK, abs=BLOCK)


def test_inherited_memory_is_resident_but_not_private():
    inherited = b"x" * 16 * BLOCK
    (memory,) = workers_by_batch(forking([0])).values()
    assert memory.private < len(inherited) < memory.resident


def test_it_sums_the_loaders_own_workers_over_an_epoch():
    bystander = iter(forking(Hoard(), prefetch_factor=12))
    next(bystander)
    idle = workers_by_batch(forking(range(12), workers=2), points=2)
    hoarding = workers_by_batch(forking(Hoard(), workers=2), points=3)
    assert list(hoarding) == [1, 6, 12]
    assert hoarding[12].private - idle[12].private == pytest.approx(12 * BLOCK, abs=2 * BLOCK)
    assert idle[12].private < 10 * BLOCK


def test_a_system_that_counts_every_page_as_private_gives_no_figure_and_no_verdict(monkeypatch):
    monkeypatch.setattr(host, "counts_shared_pages", lambda: False)
    with pytest.raises(Unsupported, match="shared pages"):
        memory_of([os.getpid()])
    outcome = Runner().run(Repro("assert not open('/proc/self/smaps').read(), 'torch copied'"))
    assert (outcome.verdict, outcome.reason) == (Verdict.CANNOT_RUN, Reason.NO_PAGE_COUNTS)


def test_it_refuses_what_it_cannot_measure():
    for loader in (DataLoader([0]), forking([0], persistent_workers=True)):
        with pytest.raises(UsageError, match="workers of its own"):
            workers_by_batch(loader)
    with pytest.raises(UsageError, match="2 points"):
        workers_by_batch(forking([0]), points=1)
