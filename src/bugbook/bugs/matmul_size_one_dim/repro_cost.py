"""Time the product for several lengths, with and without the dim of size 1, and print JSON."""

import json
import timeit

import torch

torch.set_num_threads(1)
weight = torch.ones(2048, 2048)
seconds = {"x @ weight": {}, "workaround: x.squeeze(1) @ weight": {}}
for steps in (1, 4, 16, 64, 256):
    x = torch.ones(1, steps, 2048).transpose(0, 1)
    for name, left in zip(seconds, (x, x.squeeze(1))):  # noqa: B905
        seconds[name][steps] = min(timeit.repeat(lambda t=left: t @ weight, number=1, repeat=9))
print(json.dumps(seconds))
