"""The same question on the CPU, where foreach has to be asked for."""

import itertools
import os

import torch

os.environ["KINETO_LOG_LEVEL"] = "6"  # keep the profiler quiet
weights = [torch.ones(2**16, requires_grad=True) for _ in range(40)]
for weight in weights:
    weight.grad = torch.ones_like(weight)
model_bytes = 40 * 2**16 * 4

optimizer = torch.optim.Adam(weights, foreach=True)
optimizer.step()  # makes the state
with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
    optimizer.step()

changes = (
    event.nbytes() for event in profile.kineto_results.events() if event.name() == "[memory]"
)
extra = max(itertools.accumulate(changes)) / model_bytes
print(f"temporaries: {extra:.2f} times the model's size")
assert extra < 0.5, f"the step's temporaries took {extra:.2f} times the model's size"
