import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, DistributedSampler

from bugbook import fixes
from bugbook.bugs.sampler_repeats_order.fix import StrictDistributedSampler

DATA = range(12)


@pytest.fixture
def sampler():
    return StrictDistributedSampler(DATA, num_replicas=2, rank=1)


def refuses(iterable):
    with pytest.raises(RuntimeError, match="set_epoch"):
        list(iterable)


@given(st.integers(0, 20), st.integers(1, 5), st.booleans(), st.booleans(), st.integers(0, 9))
def test_its_indices_are_torchs(size, ranks, shuffle, drop_last, seed):
    arguments = (range(size), ranks, ranks - 1, shuffle, seed, drop_last)
    ours, theirs = StrictDistributedSampler(*arguments), DistributedSampler(*arguments)
    assert (len(ours), list(ours)) == (len(theirs), list(theirs))
    for epoch in (0, 0, 1, 7, 1):
        ours.set_epoch(epoch)
        theirs.set_epoch(epoch)
        assert list(ours) == list(theirs)


@pytest.mark.parametrize("loader_type", [DataLoader, fixes.DataLoader])
@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}]
)
def test_a_loader_is_refused_its_second_pass_until_set_epoch(
    sampler, loader_type, batch_size, options
):
    loader = loader_type(DATA, batch_size, sampler=sampler, **options)
    first = torch.as_tensor([torch.as_tensor(batch).tolist() for batch in loader])
    refuses(loader)
    sampler.set_epoch(1)
    second = torch.as_tensor([torch.as_tensor(batch).tolist() for batch in loader])
    assert first.numel() == second.numel() == len(sampler)
    assert not torch.equal(first, second)


def test_an_epoch_that_stops_early_counts(sampler):
    next(iter(sampler))
    refuses(sampler)
    refuses(sampler)


def test_a_look_on_one_rank_leaves_the_shares_apart():
    pair = [StrictDistributedSampler(DATA, 2, rank) for rank in range(2)]
    next(iter(pair[0]))
    for sampler in pair:
        sampler.set_epoch(0)
    assert sorted([*pair[0], *pair[1]]) == list(DATA)


def test_an_iterator_keeps_the_epoch_that_it_was_made_in(sampler):
    early = iter(sampler)
    sampler.set_epoch(1)
    assert list(early) == list(DistributedSampler(DATA, 2, 1)) != list(sampler)


@pytest.mark.parametrize("name", ["epoch", "seed"])
def test_an_assignment_serves_as_well_as_set_epoch(sampler, name):
    first = list(sampler)
    setattr(sampler, name, 1)
    assert list(sampler) != first


def test_an_unshuffled_sampler_may_repeat():
    sampler = StrictDistributedSampler(DATA, 2, 0, shuffle=False)
    assert list(sampler) == list(sampler) == list(DATA[::2])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_remembers_the_last_pass(sampler, clone):
    sampler.set_epoch(3)
    assert list(clone(sampler)) == list(sampler)
    refuses(clone(sampler))
