"""Print what lerp does with a CPU scalar in each position, for both kinds of weight."""

import torch

x, scalar = torch.ones(3, device="cuda"), torch.tensor(0.5)
for call in ("scalar, x, 0.5", "x, scalar, 0.5", "scalar, x, x", "x, scalar, x", "x, x, scalar"):
    try:
        torch.lerp(*({"x": x, "scalar": scalar, "0.5": 0.5}[name] for name in call.split(", ")))
        print(call, "runs")
    except RuntimeError as error:
        print(call, "asserts" if "INTERNAL ASSERT" in str(error) else "refused")
