"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def train_step(model, optimizer, loss_fn, inputs, targets):
    if any(p.requires_grad and p.element_size() < 4 for p in model.parameters()):
        raise TypeError("build or load the trainable weights in float32, not in 16 bits")
    with torch.autocast(inputs.device.type, dtype=torch.bfloat16):
        loss = loss_fn(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


# --- The repro, with it
def squares(outputs, targets):
    assert outputs.dtype == torch.bfloat16, "the product did not run in bfloat16"
    return (outputs.float() - targets).square().sum()


def plain_step(model, optimizer, loss_fn, inputs, targets):
    optimizer.zero_grad()
    (model(inputs.to(model.weight.dtype)).float() - targets).square().sum().backward()
    optimizer.step()


def travel(step, dtype, lr=1e-3, steps=300):
    model = torch.nn.Linear(1, 64, bias=False, dtype=dtype)
    torch.nn.init.ones_(model.weight)
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
    for _ in range(steps):
        step(model, optimizer, squares, torch.ones(1, 1), 0.5)
    return 1 - model.weight.float().mean().item()


assert abs(travel(train_step, torch.float32) / travel(plain_step, torch.float32) - 1) < 0.01
try:
    travel(train_step, torch.bfloat16)
except TypeError:
    pass
else:
    raise AssertionError("bfloat16 weights were accepted")

# --- A near miss: steps that are large enough for bfloat16
ours, plain = travel(train_step, torch.float32, 0.1, 3), travel(plain_step, torch.bfloat16, 0.1, 3)
assert abs(ours / plain - 1) < 0.05
