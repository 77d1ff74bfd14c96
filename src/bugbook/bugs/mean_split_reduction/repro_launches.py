"""Three means on either side of the 32-bit limit, for dry GPUs to record their launches."""

import torch

for count in (2**29, 2**29 + 1, 1_838_860_800):
    torch.cuda.empty_cache()  # so that each input shows as an allocation of its own
    torch.empty(count, device="cuda").mean()
