"""This passes if torch.tensor copies a list of arrays without making an object of each element."""

import tracemalloc

import numpy as np
import torch

signal = np.ones(100_000, dtype=np.float32)

# Judge by the memory of Python's objects, which unlike the time does not depend on the machine.
tracemalloc.start()
torch.tensor([signal])
each = tracemalloc.get_traced_memory()[1] / signal.size

# A whole extra copy of the array would take 4 bytes an element. No object is smaller than 16.
assert each < 16, f"Python allocated {each:.0f} bytes for each element"
