import itertools

import numpy as np
import pytest
import torch
from support import DEVICE, needs_gpus

from bugbook.bugs.tensor_from_arrays.fix import tensor

pytestmark = pytest.mark.filterwarnings("ignore")  # torch's, and NumPy's about the casts below
SOURCES = "? u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8 c8 c16".split()  # noqa: SIM905
TARGETS = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.complex64]
TARGETS += [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex128]
# The last three come out differently if they are rounded once and if they are rounded twice.
VALUES = [0, 1, -1, 1.5, 300, 1e300, np.nan, 2**60 + 2**36 + 1, 2**24 + 2**16 + 1]
VALUES += [1 + 2**-11 + 2**-30]
A = np.arange(6, dtype="f4").reshape(2, 3)


def assert_same(data, **options):
    try:
        expected = torch.tensor(data, **options)
    except (RuntimeError, TypeError, ValueError, OverflowError) as error:
        with pytest.raises(type(error)):
            tensor(data, **options)
        return
    ours = tensor(data, **options)
    torch.testing.assert_close(ours, expected, rtol=0, atol=0, equal_nan=True, check_stride=True)
    assert (ours.requires_grad, ours.is_leaf) == (expected.requires_grad, True)


def awkward(source):
    return np.concatenate([np.array([value]).astype(source) for value in VALUES])


@pytest.mark.parametrize("source", SOURCES)
def test_every_cast_and_every_pair_of_dtypes(source):
    try:
        torch.tensor([np.ones(1, source)])
    except TypeError as error:
        if source == "?":
            pytest.skip(f"this torch cannot read this NumPy's bools: {error}")
    for target, array in itertools.product(TARGETS, (awkward(source), np.ones(2, source))):
        assert_same([array], dtype=target)
    for other in SOURCES:
        assert_same([awkward(source), awkward(other)])


@pytest.mark.parametrize(
    "data",
    [
        [A, A + 1],
        ([A, A + 1], (A + 2, A + 3)),
        [A.T, A.T],
        [[A[:1, None]]],
        [A[::-1, ::2], np.broadcast_to(A[0, :2], (2, 2))],
        [A.astype(">f4")],
        [A, A.tolist()],
        [A[0], torch.ones(3)],
        [np.ma.masked_array(A[0], [0, 1, 0])],
        [np.zeros((0, 3))],
        [np.array(1.0)],
        [A, A.T],
        [[A], [A, A]],
        [[A], A],
        [A.astype(object)],
        [np.array(["a"])],
        [[], []],
        [1, 2.5],
        A,
        "text",
        None,
    ],
)
def test_nests_layouts_and_bad_input(data):
    assert_same(data, device=DEVICE)


def test_a_list_that_holds_itself():
    data = []
    data.append(data)
    assert_same(data)


def test_options():
    assert_same([A], requires_grad=True, dtype=torch.float64, device=DEVICE)
    assert_same([A.astype("i8")], requires_grad=True)
    assert_same([A], dtype="float32")
    with torch.device("meta"):
        assert tensor([A]).is_meta


@needs_gpus()
def test_it_pins():
    assert tensor([A], pin_memory=True).is_pinned()


@pytest.mark.parametrize("dtype", [None, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("source", ["?", "u1", "i8", "f4", "f8"])
def test_usual_inputs_are_copied_without_torch_tensor(source, dtype, monkeypatch):
    monkeypatch.delattr(torch, "tensor")
    array = np.ones(3, source)
    tensor([[array]], dtype=dtype).zero_()
    assert array.all()


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.grad,
        torch.func.vmap,
        pytest.param(
            lambda f: torch.jit.trace(f, torch.zeros(3)),
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="it was removed"),
        ),
        torch.inference_mode(),
        torch.autocast("cpu"),
        pytest.param(lambda f: torch.compile(f, backend="aot_eager"), marks=pytest.mark.slow),
    ],
)
def test_under_a_transform(transform):
    def run(make):
        return transform(lambda x: (x * make([A[0], np.arange(3)])).sum())(torch.ones(3))

    torch.testing.assert_close(run(tensor), run(torch.tensor))
