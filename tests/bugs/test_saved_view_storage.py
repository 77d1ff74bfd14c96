import io
import itertools
import pickle
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DEVICE
from torch import nn

from bugbook.bugs.saved_view_storage.fix import save


def round_trip(obj, *, weights_only=True):
    file = io.BytesIO()
    save(obj, file)
    file.seek(0)
    return torch.load(file, weights_only=weights_only)


def stored(*tensors):
    return sum(s.nbytes() for s in {x.untyped_storage() for x in tensors}) // tensors[0].itemsize


def numbers(*shape):
    return torch.arange(float(torch.Size(shape).numel())).view(shape).to(DEVICE)


def in_the_file(tensors):
    return {n for x in tensors for n in x.new_empty(0).set_(x.untyped_storage()).tolist()}


def addresses(tensors):
    """For each element in turn, the first that has the same address."""
    first, found = {}, []
    for x in tensors:
        for index in itertools.product(*map(range, x.shape)):
            place = x.storage_offset() + sum(i * s for i, s in zip(index, x.stride(), strict=True))
            found.append(first.setdefault((x.untyped_storage(), place), len(found)))
    return found


dims = st.lists(st.tuples(st.integers(0, 4), st.sampled_from([0, 1, 2, 3, 8])), max_size=3)


@given(st.lists(st.tuples(dims, st.integers(0, 40)), min_size=1, max_size=4))
def test_any_views_keep_their_values_and_share_just_what_they_shared(layouts):
    base = numbers(120)
    views = [base.as_strided([n for n, _ in d], [s for _, s in d], start) for d, start in layouts]
    loaded = round_trip(views)
    torch.testing.assert_close(loaded, views, rtol=0, atol=0)
    assert addresses(loaded) == addresses(views)
    assert stored(*loaded) < len(base)
    assert in_the_file(loaded) <= {0, *(n for view in views for n in view.flatten().tolist())}


@pytest.mark.parametrize(
    ("pick", "elements"),
    [
        (lambda x: [x[5]], 20),
        (lambda x: [x[:, 3]], 50),
        (lambda x: [x[:, 3], x[:, 3], x[:, 7]], 100),
        (lambda x: [x[0], x[-1]], 40),
        (lambda x: [x[2:5], x[4:6].T], 80),
        (lambda x: [x[:, :1].expand(50, 9)], 50),
        (lambda x: [x[:0]], 0),
        (lambda x: [x, x[3]], 1000),
        (lambda x: [x[:, 0], x[:2, 0]], 981),  # shared elements keep the gaps between them
    ],
)
def test_how_much_is_stored(pick, elements):
    assert stored(*round_trip(pick(numbers(50, 20)))) == elements


def test_a_state_dict_and_a_whole_module_stay_tied(tmp_path):
    model = nn.Sequential(nn.Embedding(4, 3), nn.Linear(3, 4, bias=False))
    model[0].weight = model[1].weight = nn.Parameter(numbers(100, 3)[10:14])
    save(model.state_dict(), tmp_path / "state.pt")
    state = torch.load(tmp_path / "state.pt", weights_only=False)
    torch.testing.assert_close(state, model.state_dict())
    assert state._metadata == model.state_dict()._metadata
    assert stored(*state.values()) == 12

    loaded = round_trip(model, weights_only=False)
    assert loaded[0].weight is loaded[1].weight
    assert (type(loaded[0].weight), loaded[0].weight.requires_grad) == (nn.Parameter, True)
    assert stored(loaded[0].weight) == 12
    assert stored(model[0].weight) == 300


def test_any_container_and_any_dtype():
    row = numbers(9, 4).requires_grad_()[2]
    small = numbers(9, 4).cpu().to(torch.float8_e5m2)[3]
    nest = SimpleNamespace(rows=({"row": row}, [row.detach(), "text"]), small=small)
    nest.cycle = nest
    loaded = round_trip(nest, weights_only=False)
    ours, detached = loaded.rows[0]["row"], loaded.rows[1][0]
    assert loaded.cycle is loaded
    assert (ours.requires_grad, detached.requires_grad) == (True, False)
    assert stored(ours, detached) == stored(loaded.small) == 4
    assert loaded.small.float().tolist() == small.float().tolist()


class Features(torch.Tensor):
    pass


def tagged(x):
    x.tag = "kept"
    return x


@pytest.mark.parametrize(
    "wrap",
    [tagged, torch.conj, lambda x: x.as_subclass(Features), lambda x: tagged(nn.Parameter(x))],
)
def test_any_kind_of_tensor_is_trimmed_and_stays_tied(wrap):
    base = torch.arange(20.0) * (1 + 1j)
    views = [base[5:7], wrap(base[4:6])]
    loaded = round_trip(views, weights_only=False)
    torch.testing.assert_close(loaded, views)
    assert stored(*loaded) == 3
    assert (type(loaded[1]), vars(loaded[1])) == (type(views[1]), vars(views[1]))


def test_a_view_in_an_attribute_is_trimmed():
    base = numbers(50, 20)
    row = base[1]
    row.column = base[5:, 0]
    loaded = round_trip(row, weights_only=False)
    assert loaded.column.equal(row.column)
    assert stored(loaded, loaded.column) == 65


@pytest.mark.filterwarnings("ignore")  # quantized tensors are deprecated
def test_a_quantized_view_is_trimmed():
    column = torch.quantize_per_tensor(numbers(9, 4).cpu(), 0.5, 3, torch.quint8)[:, 1]
    loaded = round_trip(column)
    assert loaded.dequantize().equal(column.dequantize())
    assert loaded.untyped_storage().nbytes() == 9


def test_the_gaps_between_overlapping_columns_give_nothing_away():
    base = numbers(3, 10)
    loaded = round_trip([base[:, 1:3], base[:, 2:4]])
    assert in_the_file(loaded) == {0, *base[:, 1:4].flatten().tolist()}


@pytest.mark.parametrize("zipped", [False, True])
def test_torchs_other_arguments(zipped):
    class Pickler(pickle.Pickler):
        def reducer_override(self, obj):
            return (str, ("replaced",)) if isinstance(obj, SimpleNamespace) else NotImplemented

    module, file = SimpleNamespace(**{**vars(pickle), "Pickler": Pickler}), io.BytesIO()
    obj = [numbers(9, 4)[2], SimpleNamespace()]
    save(obj, file, module, 4, _use_new_zipfile_serialization=zipped)
    assert file.getvalue().startswith(b"PK") == zipped
    row, other = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert (row.tolist(), stored(row), other) == ([8, 9, 10, 11], 4, "replaced")


def test_a_storage_that_is_held_stays_whole_and_a_freed_one_stays_freed():
    base = torch.arange(8, dtype=torch.uint8)
    assert stored(round_trip([base[:2], base.untyped_storage()], weights_only=False)[0]) == 8
    view = base[2:4]
    base.untyped_storage().resize_(0)
    save(view, io.BytesIO())
    assert base.untyped_storage().nbytes() == 0


def test_sparse_and_meta_tensors():
    sparse, meta = round_trip([torch.eye(3).to_sparse(), torch.empty(9, device="meta")[:2]])
    assert sparse.to_dense().equal(torch.eye(3))
    assert (meta.is_meta, meta.shape) == (True, (2,))


def test_bad_input(tmp_path):
    base, path = numbers(8), tmp_path / "kept.pt"
    with pytest.raises(RuntimeError, match="different types"):
        round_trip([base[:4], base[2:].view(torch.int32)])
    path.write_text("an older checkpoint")
    with pytest.raises(TypeError, match="cannot pickle"):
        save([base, (x for x in base)], path)
    assert path.read_text() == "an older checkpoint"
    with pytest.raises(AttributeError, match="write"):
        save(base, 3)
