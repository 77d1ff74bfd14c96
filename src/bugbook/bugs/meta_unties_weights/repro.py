"""This passes if a tied weight is still one parameter after either way off the meta device."""

import torch
from torch import nn


def build():
    model = nn.Sequential(nn.Embedding(1000, 16), nn.Linear(16, 1000, bias=False))
    model[1].weight = model[0].weight
    return model


plain = build()
with torch.device("meta"):
    emptied, assigned = build(), build()
emptied.to_empty(device="cpu").load_state_dict(plain.state_dict())
assigned.load_state_dict(plain.state_dict(), assign=True)

sizes = []
for name, model in {"plain": plain, "to_empty": emptied, "assign=True": assigned}.items():
    model(torch.arange(8)).mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    sizes.append(sum(p.numel() for p in model.parameters()))
    print(f"{name}: {sizes[-1]} parameters")
assert len(set(sizes)) == 1, "the tied weight became two"
