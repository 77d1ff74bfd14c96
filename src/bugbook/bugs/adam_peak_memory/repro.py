"""This passes if a step of the default Adam needs less than half the model's size on top."""

import torch

weights = [torch.ones(2**19, device="cuda", requires_grad=True) for _ in range(40)]
for weight in weights:
    weight.grad = torch.ones_like(weight)
model_bytes = 40 * 2**19 * 4

optimizer = torch.optim.Adam(weights)
optimizer.step()

# The optimizer's state is still there, so this counts the temporaries alone.
extra = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / model_bytes
print(f"temporaries: {extra:.2f} times the model's size")
assert extra < 0.5, f"the step's temporaries took {extra:.2f} times the model's size"
