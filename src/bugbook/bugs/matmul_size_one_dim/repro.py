"""This passes if the product is one call of mm, as for any other contiguous input."""

import os
import timeit

import torch

os.environ["KINETO_LOG_LEVEL"] = "6"  # keep the profiler quiet
torch.set_num_threads(1)
weight = torch.ones(2048, 2048)
x = torch.ones(1, 64, 2048).transpose(0, 1)  # one sequence of 64 steps, time first

slow, fast = (min(timeit.repeat(lambda t=t: t @ weight, number=1)) for t in (x, x[:, 0]))
print(f"{slow / fast:.1f} times as long as the same product without the size-1 dim")

# Judge by the operator, which unlike the time does not depend on the machine.
with torch.autograd.profiler.profile() as profile:
    x @ weight
assert not any("bmm" in event.name for event in profile.function_events), "matmul chose bmm"
