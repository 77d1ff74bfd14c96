"""What the tests of the fixes share: inputs, and comparison with torch."""

import pytest
import torch
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from bugbook.measure.machine import Machine

MACHINE = Machine.choose("auto")
DEVICE = MACHINE.device
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
COMPLEX = [torch.complex64, torch.complex128]


def needs_gpus(count=1, gib=0):
    enough = len(MACHINE.gpus) >= count
    reason = f"needs {count} GPU(s)"
    if gib:
        reason = f"needs a real GPU with {gib} GiB, as the interpreter would take hours"
        enough = enough and not MACHINE.dry and MACHINE.free_bytes() >= gib * 2**30
    return pytest.mark.gpu(missing=None if enough else reason)


def shapes(max_dims=4, max_size=5):
    return st.lists(st.integers(0, max_size), max_size=max_dims)


@st.composite
def tensors(draw, shape, dtype, special=True):
    """A tensor of `shape` in any memory order, with gaps, offsets or repeats, and odd values."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2, 0])) for _ in shape]
    strides, extent = [0] * len(shape), 1
    for dim in order:
        strides[dim] = extent * steps[dim]
        extent *= max(1, shape[dim] * steps[dim])
    if dtype.is_floating_point or dtype.is_complex:
        storage = torch.randn(extent + 1, dtype=dtype, generator=generator)
        storage[::3] = 0
        if special and draw(st.booleans()):
            storage[1::7] = draw(st.sampled_from([torch.nan, torch.inf, -torch.inf, -0.0]))
    else:
        storage = torch.randint(-3, 4, (extent + 1,), generator=generator).to(dtype)
    return storage.to(DEVICE).as_strided(shape, strides, draw(st.integers(0, 1)))


@st.composite
def broadcast_pairs(draw, dtypes, same_dtype=False):
    shape = draw(shapes())
    first = draw(st.sampled_from(dtypes))
    pair = []
    for dtype in (first, first if same_dtype else draw(st.sampled_from(dtypes))):
        own = [draw(st.sampled_from([n, n, 1])) for n in shape[draw(st.integers(0, len(shape))) :]]
        pair.append(draw(tensors(own, dtype)))
    return pair


def opinfo_samples(name, dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    op = next(op for op in op_db if op.name == name and not op.variant_test_name)
    samples = list(op.sample_inputs(DEVICE.type, dtype))
    assert samples
    return samples


def assert_like(ours, theirs, *args, tolerance=None, **kwargs):
    """The same result as torch, or the same kind of error."""
    try:
        expected = theirs(*args, **kwargs)
    except (RuntimeError, TypeError, IndexError, OverflowError) as error:
        with pytest.raises(type(error)):
            ours(*args, **kwargs)
        return
    loose = {"rtol": tolerance, "atol": tolerance} if tolerance is not None else {}
    torch.testing.assert_close(ours(*args, **kwargs), expected, equal_nan=True, **loose)


def tolerance_for(*operands):
    """Halves are rounded at different steps on different paths, so allow two of their ulps."""
    dtypes = {t.dtype for t in operands if isinstance(t, torch.Tensor)}
    return 4e-2 if torch.bfloat16 in dtypes else 5e-3 if torch.float16 in dtypes else None


class OperatorLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))
