"""This passes if lerp gives a result on the GPU, or an ordinary error about devices."""

import torch

end = torch.ones(3, device="cuda")
try:
    assert torch.lerp(torch.tensor(1.0), end, 0.5).device == end.device
except RuntimeError as error:
    if "device" not in str(error) or "INTERNAL ASSERT" in str(error):
        raise
    print("refused:", error)
