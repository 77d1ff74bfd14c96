"""Print the weight, and the copy that autocast hands to each of three passes, as JSON."""

import json

import torch

weight = torch.nn.Parameter(torch.ones(1, 1))
passes = []
with torch.autocast("cpu", dtype=torch.bfloat16):
    for name, value, grad in [("no_grad", 1, False), ("training", 1, True), ("updated", 2, True)]:
        with torch.no_grad():
            weight.fill_(value)
        with torch.set_grad_enabled(grad):
            copy = weight @ torch.ones(1, 1)
        passes.append([name, weight.item(), copy.item(), grad, copy.requires_grad])
print(json.dumps(passes))
