"""Which operators take a CPU scalar beside a CUDA tensor?"""

import torch

x, half = torch.ones(3, device="cuda"), torch.tensor(0.5)
for name in ("add", "hypot", "nextafter", "heaviside", "maximum"):
    try:
        getattr(torch, name)(x, half)
        print(f"{name:10} runs")
    except RuntimeError as error:
        print(f"{name:10}", "asserts" if "INTERNAL ASSERT" in str(error) else "refuses")
