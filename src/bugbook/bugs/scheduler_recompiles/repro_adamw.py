"""The repro with AdamW, which 2.6 cured on the CPU."""

import torch
from torch._dynamo.backends.registry import lookup_backend

graphs = []


def counting(graph, inputs):  # aot_eager traces as the default backend does, but builds no kernels
    compiled = lookup_backend("aot_eager")(graph, inputs)
    graphs.append(graph)
    return compiled


weight = torch.nn.Parameter(torch.ones(8))
weight.grad = torch.ones(8)
optimizer = torch.optim.AdamW([weight], lr=0.01)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
step = torch.compile(lambda: optimizer.step(), backend=counting)

totals = []
for _ in range(6):
    step()
    scheduler.step()
    totals.append(len(graphs))
print("graphs after each step:", totals)
assert graphs, "nothing was compiled"
assert totals[-1] == totals[2], "every new learning rate compiles the step again"
