import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from bugbook.bugs.dataloader_worker_copies.fix import PackedList
from bugbook.measure.processes import workers_by_batch

samples = st.none() | st.text() | st.binary() | st.dictionaries(st.text(), st.lists(st.integers()))


@given(st.lists(samples, max_size=6), st.slices(6))
def test_it_reads_like_the_list(items, part):
    packed = PackedList(iter(items))
    assert [packed[i] for i in range(-len(items), len(packed))] == items * 2
    assert packed[part] == items[part]
    for same in (packed, pickle.loads(pickle.dumps(packed)), copy.deepcopy(packed)):
        assert list(same) == items


def test_an_item_is_a_copy():
    packed = PackedList([np.zeros(2), torch.zeros(2)])
    for index in (np.int64(0), torch.tensor(1)):
        packed[index][0] = 1
        assert packed[index].tolist() == [0, 0]


def test_bad_input():
    packed = PackedList("ab")
    for index in (2, -3):
        with pytest.raises(IndexError, match="out of range for 2 items"):
            packed[index]
    with pytest.raises(TypeError, match="an integer or a slice"):
        packed[1.0]
    with pytest.raises(TypeError, match="item assignment"):
        packed[0] = "c"
    with pytest.raises(TypeError, match="item 1 cannot be pickled"):
        PackedList([0, lambda: 0])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_share_it_however_they_start(method):
    def private(packed):
        loader = DataLoader(packed, num_workers=1, collate_fn=len, multiprocessing_context=method)
        return workers_by_batch(loader)[len(packed)].private

    items = [bytes([i]) * 2**18 for i in range(192)]  # 48 MiB, to fit a container's /dev/shm
    packed = PackedList(items)
    assert private(packed) - private(PackedList([b""] * len(items))) < 24 * 2**20
    assert list(packed) == items  # it may have moved to shared memory


def test_a_spawned_worker_gives_the_items():
    items = [{"path": f"{i}.jpg", "boxes": [i] * i} for i in range(5)]
    loader = DataLoader(PackedList(items), None, num_workers=1, multiprocessing_context="spawn")
    assert list(loader) == items
