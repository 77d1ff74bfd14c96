from collections import UserDict, defaultdict, namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader

from bugbook import fixes
from bugbook.bugs.kept_batches_open_files.fix import unshared

Pair = namedtuple("Pair", ["x", "name"])


@dataclass(frozen=True, slots=True)
class Record:
    x: torch.Tensor


class Image(torch.Tensor):
    pass


def with_attribute(x):
    holder = torch.zeros(1)
    holder.extra = x
    return holder


# How to put a tensor in a batch, and how to find it again.
BATCHES = {
    "bare": (lambda x: x, lambda batch: batch),
    "nested": (lambda x: {"a": [(None, x)], "b": "text"}, lambda batch: batch["a"][0][1]),
    "namedtuple": (lambda x: Pair(x, "name"), lambda batch: batch.x),
    "dataclass": (Record, lambda batch: batch.x),
    "UserDict": (lambda x: UserDict(x=x), lambda batch: batch["x"]),
    "defaultdict": (lambda x: defaultdict(list, x=x), lambda batch: batch["x"]),
    "NumPy view": (lambda x: [x.numpy()], lambda batch: torch.from_numpy(batch[0])),
    "subclass": (lambda x: x.as_subclass(Image), lambda batch: batch),
    "attribute": (with_attribute, lambda batch: batch.extra),
    "leaf": (lambda x: x.requires_grad_(), lambda batch: batch),
    "parameter": (torch.nn.Parameter, lambda batch: batch),
    "packed": (
        lambda x: pack_sequence([torch.zeros(4)])._replace(data=x),
        lambda batch: batch.data,
    ),
    "sparse": (
        lambda x: torch.sparse_coo_tensor(torch.arange(4)[None], x, check_invariants=True),
        lambda batch: batch._values(),
    ),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", BATCHES)
def test_the_copy_is_alike_and_lets_the_shared_memory_go(kind, mode):
    wrap, find = BATCHES[kind]
    shared = torch.arange(4.0).share_memory_()
    storage, batch = StorageWeakRef(shared.untyped_storage()), wrap(shared)
    with mode():
        kept = unshared(batch)
    assert type(kept) is type(batch)
    assert find(kept).tolist() == [0, 1, 2, 3]
    assert find(kept).requires_grad == find(batch).requires_grad
    del shared, batch
    assert storage.expired()


@pytest.mark.parametrize("loader_type", [DataLoader, fixes.DataLoader])
def test_a_workers_batches_keep_their_values(loader_type):
    data = [{"x": torch.full((2,), n), "id": n, "name": str(n)} for n in range(6)]
    kept = list(map(unshared, loader_type(data, batch_size=2, num_workers=1)))
    for ours, theirs in zip(kept, DataLoader(data, batch_size=2), strict=True):
        assert ours.pop("name") == theirs.pop("name")
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        assert not any(tensor.is_shared() for tensor in ours.values())


def test_a_view_is_copied_without_the_rest_of_its_storage():
    tokens = torch.arange(1000).share_memory_()
    for kept in unshared((tokens[:4], tokens[1:5], tokens[::500], tokens[:0])):
        assert kept.untyped_storage().nbytes() == kept.nbytes


def test_layout_and_identity_are_kept():
    x = torch.rand(2, 3, 4, 5).bfloat16().contiguous(memory_format=torch.channels_last)
    kept = unshared({"input_ids": x, "labels": x})
    assert kept["labels"] is kept["input_ids"] is not x
    torch.testing.assert_close(kept["labels"], x, rtol=0, atol=0, check_stride=True)


def test_an_inputs_gradient_is_kept():
    x = torch.ones(2).share_memory_().requires_grad_()
    (3 * x).sum().backward()
    kept = unshared(x)
    x.grad.zero_()
    assert kept.grad.tolist() == [3, 3]


def test_a_tensor_with_a_graph_is_refused():
    with pytest.raises(ValueError, match="detach"):
        unshared([torch.ones(2, requires_grad=True) * 2])
    assert not torch._C._len_torch_function_stack()


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_a_nested_tensor_is_refused_with_advice_that_works(layout):
    rows = [torch.ones(2, 3), torch.zeros(1, 3)]
    nested = torch.nested.nested_tensor(rows, layout=layout)
    with pytest.raises(NotImplementedError, match="unbind"):
        unshared(nested)
    torch.testing.assert_close(unshared(nested.unbind()), rows)
