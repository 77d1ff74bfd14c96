"""Which GPU gets the result, by the order of the operands and by the current device?"""

import torch

x, one = torch.ones(3, device="cuda:1"), torch.tensor(1.0)
for current in (0, 1):
    torch.cuda.set_device(current)
    for name, result in {"x - one": x - one, "one - x": one - x, "1 - x": 1 - x}.items():
        print(f"current device cuda:{current}   {name:7} is on {result.device}")
