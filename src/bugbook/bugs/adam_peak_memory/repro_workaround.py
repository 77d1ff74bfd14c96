"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def use_the_loop(optimizer):  # call it on the new optimizer, and after each load_state_dict
    for group in (optimizer.defaults, *optimizer.param_groups):
        group["foreach"] = False


# --- The repro, with it, resuming from a checkpoint that has the default
weights = [torch.ones(2**19, device="cuda", requires_grad=True) for _ in range(40)]
for weight in weights:
    weight.grad = torch.ones_like(weight)
optimizer = torch.optim.Adam(weights, foreach=False)
optimizer.load_state_dict(torch.optim.Adam(weights).state_dict())
use_the_loop(optimizer)
optimizer.step()
extra = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / (40 * 2**19 * 4)
assert extra < 0.5, f"the step's temporaries took {extra:.2f} times the model's size"

# --- A near miss: a slice of a CPU tensor, which fused=True gets wrong
whole = torch.ones(2, 4)
left = torch.nn.Parameter(whole[:, :2])
left.sum().backward()
optimizer = torch.optim.Adam([left], lr=0.5)
use_the_loop(optimizer)
optimizer.step()
torch.testing.assert_close(whole, torch.tensor([[0.5, 0.5, 1, 1]] * 2))
