"""This passes if the workaround cures the repro, and gives what torch does or refuses."""

import tracemalloc

# --- The workaround
import numpy as np
import torch


def from_arrays(arrays):  # in place of torch.tensor(arrays)
    if len({array.dtype for array in arrays}) != 1:
        raise TypeError("the arrays need one dtype, since NumPy's promotion is not torch's")
    return torch.from_numpy(np.array(arrays))


# --- The repro, with it
signal = np.ones(100_000, dtype=np.float32)
tracemalloc.start()
from_arrays([signal])
each = tracemalloc.get_traced_memory()[1] / signal.size
tracemalloc.stop()
assert each < 16, f"Python allocated {each:.0f} bytes for each element"

# --- A near miss: small arrays, which are transposed or flipped, or differ in dtype
frame = np.arange(6, dtype=np.uint8).reshape(2, 3)
for arrays in ([frame.T, frame.T], (frame[::-1], frame), [frame / 2]):
    torch.testing.assert_close(from_arrays(arrays), torch.tensor(arrays), check_stride=True)

try:
    from_arrays([signal[:3], np.arange(3)])
except TypeError:
    pass
else:
    raise AssertionError("float32 and int64 were joined as float64")
