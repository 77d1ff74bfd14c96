"""Print what lerp does with a CPU scalar in each of its three positions."""

import torch

for position, name in enumerate(("start", "end", "weight")):
    operands = [torch.ones(3, device="cuda") for _ in range(3)]
    operands[position] = torch.tensor(0.5)
    try:
        torch.lerp(*operands)
        print(name, "carried")
    except RuntimeError as error:
        print(name, "asserts" if "INTERNAL ASSERT" in str(error) else "refused")
