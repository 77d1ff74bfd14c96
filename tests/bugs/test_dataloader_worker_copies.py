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


class Label(torch.Tensor):
    pass


def tagged(x):
    x.tag = "kept"
    return x


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: x,
        lambda x: x[0],
        lambda x: x[:0],
        lambda x: x[::2].expand(3, 2),
        lambda x: x.view(2, 2).T,
        lambda x: x.view(torch.uint16),
        lambda x: x.view(torch.bfloat16)[1::2],
        lambda x: x.view(torch.complex64).conj(),
        lambda x: x.to(torch.complex64).conj(),
        lambda x: x.detach().requires_grad_(),
        lambda x: x.as_subclass(Label),
        lambda x: x.to_sparse(),
        torch.nn.Parameter,
        tagged,
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")  # 2.4's, for any pickled tensor
def test_a_view_takes_only_its_own_room(wrap):
    items = [{"label": wrap(row)} for row in torch.arange(40_000.0).view(-1, 4)[1:4]]
    packed = PackedList(items)
    assert len(pickle.dumps(packed)) < 10_000
    for ours, theirs in zip(packed, items, strict=True):
        a, b = ours["label"], theirs["label"]
        assert (type(a), a.dtype, a.shape) == (type(b), b.dtype, b.shape)
        assert (a.requires_grad, vars(a)) == (b.requires_grad, vars(b))
        assert a.to_dense().tolist() == b.to_dense().tolist()


def test_a_tensor_keeps_its_strides_and_can_grow():
    image = torch.ones(1, 3, 4, 5).to(memory_format=torch.channels_last)
    (loaded,) = PackedList([image])
    assert loaded.stride() == image.stride()
    assert loaded.resize_(100).shape == image.resize_(100).shape


def test_it_compares_as_a_list_does():
    assert PackedList("ab") == ["a", "b"] == PackedList("ab")
    assert ["a"] != PackedList("ab") != PackedList("ac")
