"""Both workarounds sort the repro's keys rightly."""

import torch

torch.set_num_threads(1)
keys = torch.arange(-20_000, 20_000, dtype=torch.int32)
keys[::50] = 2**31 - 1
assert keys[None].sort().values[0].tolist() == sorted(keys.tolist())
assert keys.long().sort().values.tolist() == sorted(keys.tolist())
