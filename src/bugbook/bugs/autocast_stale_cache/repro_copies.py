"""Print, as JSON, whether a second pass reaches the weight, for each grad mode of the first."""

import json

import torch

weight, one = torch.nn.Parameter(torch.ones(1, 1)), torch.ones(1, 1)
reached = {}
for first in ("no_grad", "enable_grad"):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        with getattr(torch, first)():
            weight @ one
        reached[first] = (weight @ one).requires_grad
print(json.dumps(reached))
