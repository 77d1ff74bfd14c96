"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch
from torch import nn


# --- The workaround
def keep_ties(method, *args, **options):  # keep_ties(model.to_empty, device="cuda")
    model, names = method.__self__, {}  # or keep_ties(model.load_state_dict, state, assign=True)
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names.setdefault(parameter, []).append(name)
    try:
        return method(*args, **options)
    finally:  # even a load that raises has split them
        for old, group in names.items():
            new = [p for p in map(model.get_parameter, group) if p is not old] or [old]
            for owner, _, leaf in (name.rpartition(".") for name in group):
                setattr(model.get_submodule(owner), leaf, new[-1])


# --- The repro, with it, and as a near miss a model with no tie
def build(tied):
    model = nn.Sequential(nn.Embedding(1000, 16), nn.Linear(16, 1000, bias=False))
    if tied:
        model[1].weight = model[0].weight
    return model


for tied in (True, False):
    plain = build(tied)
    with torch.device("meta"):
        emptied, assigned = build(tied), build(tied)
    keep_ties(emptied.to_empty, device="cpu").load_state_dict(plain.state_dict())
    state = {name: value.clone() for name, value in plain.state_dict().items()}
    keep_ties(assigned.load_state_dict, state, assign=True)
    for model in (plain, emptied, assigned):
        model(torch.arange(8)).mean().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        assert (model[0].weight is model[1].weight) == tied, "the tied weight became two"
        torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)

# --- A checkpoint that has a tied weight under only one of its names
for name in ("0.weight", "1.weight"):
    with torch.device("meta"):
        model = build(tied=True)
    keep_ties(model.load_state_dict, {name: torch.ones(1000, 16)}, strict=False, assign=True)
    assert [p.sum().item() for p in model.parameters()] == [16000]

# --- A strict load that fails, and is tried again
model, state = build(tied=True), {**build(tied=True).state_dict(), "extra": torch.ones(1)}
try:
    keep_ties(model.load_state_dict, state, assign=True)
except RuntimeError:
    keep_ties(model.load_state_dict, state, strict=False, assign=True)
assert model[0].weight is model[1].weight, "the failed load split the weight"
