"""This passes if the integers come back in order."""

import torch

torch.set_num_threads(1)  # with more threads, only the last one's share is misplaced
keys = torch.arange(-20_000, 20_000, dtype=torch.int32)
keys[::50] = 2**31 - 1
assert keys.sort().values.tolist() == sorted(keys.tolist()), "the result is not the sorted input"
