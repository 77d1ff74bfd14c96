"""The watcher of a DistributedSampler's repeated order."""

import linecache
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import bugbook

BUG = "sampler_repeats_order"
DATA = TensorDataset(torch.arange(48.0))


def new_loader(data=DATA, kind=DistributedSampler, shuffle=True, seed=0, **options):
    sampler = kind(data, num_replicas=2, rank=1, shuffle=shuffle, seed=seed)
    return DataLoader(data, sampler=sampler, **{"batch_size": 4, **options})


def new_optimizer():
    return torch.optim.SGD([torch.zeros(1, requires_grad=True)])


def train(batches, optimizer, accumulate=1):
    for number, _ in enumerate(batches, 1):
        if number % accumulate == 0:
            optimizer.step()


def hits_of(program, **options):
    with bugbook.audit() as audit:
        program(new_loader(**options), new_optimizer())
    assert BUG not in audit.not_watched
    return [hit for hit in audit.hits if hit.bug == BUG]


def endless(loader):
    while True:
        yield from loader


def forgets(loader, optimizer):
    for _ in range(3):
        train(loader, optimizer)


def accumulates(loader, optimizer):
    for _ in range(2):
        train(loader, optimizer, accumulate=3)


def stops_early(loader, optimizer):
    for _ in range(3):
        train(islice(loader, 3), optimizer)


def counts_steps(loader, optimizer):
    train(islice(endless(loader), 10), optimizer)


def rebuilds(loader, optimizer):
    for _ in range(2):
        train(new_loader(), optimizer)


def sets_a_constant(loader, optimizer):
    for _ in range(3):
        loader.sampler.set_epoch(0)
        train(loader, optimizer)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_each_repeated_pass_is_a_call_at_the_loop(options):
    (hit,) = hits_of(forgets, **options)
    assert (hit.file, hit.calls) == (__file__, 2)
    assert "enumerate(batches, 1)" in linecache.getline(hit.file, hit.line)
    assert "rank 1 got its 6 batches" in hit.seen


@pytest.mark.parametrize(
    "program", [accumulates, stops_early, counts_steps, rebuilds, sets_a_constant]
)
def test_other_loops_that_repeat_are_hits(program):
    assert len(hits_of(program)) == 1


def validates_without_set_epoch(loader, optimizer):
    validation = new_loader()
    for epoch in range(4):
        loader.sampler.set_epoch(epoch)
        train(loader, optimizer)
        list(validation)


def validates_one_batch_at_a_time(loader, optimizer):
    validation = endless(new_loader(batch_size=8))
    for epoch in range(12):
        loader.sampler.set_epoch(epoch)
        train(loader, optimizer)
        next(validation)


def warms_up(loader, optimizer):
    train(islice(loader, 3), optimizer)
    train(loader, optimizer)


def retries_an_epoch(loader, optimizer):
    for epoch in (0, 1, 1, 2):
        loader.sampler.set_epoch(epoch)
        train(loader, optimizer)


def trains_several_models(loader, optimizer):
    for _ in range(3):
        train(loader, new_optimizer())


def reseeds(loader, optimizer):
    for epoch in range(3):
        train(new_loader(seed=epoch), optimizer)


def reads_new_shards(loader, optimizer):
    for _ in range(4):
        train(new_loader(TensorDataset(torch.randn(48))), optimizer)
        train(new_loader(list(range(48))), optimizer)


@pytest.mark.parametrize(
    "program",
    [
        validates_without_set_epoch,
        validates_one_batch_at_a_time,
        warms_up,
        retries_an_epoch,
        trains_several_models,
        reseeds,
        reads_new_shards,
    ],
)
def test_right_loops_are_silent(program):
    assert hits_of(program) == []


class ShufflesAgain(DistributedSampler):
    def __iter__(self):
        indices = torch.tensor(list(super().__iter__()))
        return iter(indices[torch.randperm(len(indices))].tolist())


@pytest.mark.parametrize(
    "options", [{"shuffle": False}, {"kind": ShufflesAgain}, {"batch_size": 24}]
)
def test_loaders_that_need_no_set_epoch_are_silent(options):
    assert hits_of(forgets, **options) == []
