"""Change one thing at a time about the input, and print whether sort survives it."""

import os

import torch

PROBES = [
    ("int32", 40_000, 0x7FFFFFFF),
    ("int32", 40_000, 0x7F000000),
    ("int32", 40_000, 0x7EFFFFFF),
    ("int64", 40_000, 0x7FFFFFFF),
    ("int64", 40_000, 0x7F00000000000000),
    ("int32", 30_000, 0x7FFFFFFF),
]

torch.set_num_threads(1)
for dtype, count, largest in PROBES:
    if os.fork() == 0:  # a process for each, since a failure may damage the heap
        os.close(2)
        keys = torch.arange(count, dtype=getattr(torch, dtype))
        keys[::50] = largest
        os._exit(int(keys.sort().values.tolist() != sorted(keys.tolist())))
    print(dtype, count, hex(largest), "fails" if os.wait()[1] else "sorts")
