"""This passes if a cast to bfloat16 leaves the cosines of far positions about as they were."""

import torch


class Rotary(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("inv_freq", 10000 ** -(torch.arange(32) / 32), persistent=False)

    def forward(self, length):  # all in float32
        return torch.outer(torch.arange(length).float(), self.inv_freq.float()).cos()


error = (Rotary().bfloat16()(8192) - Rotary()(8192)).abs()
for length in (32, 512, 8192):
    print(f"the worst error in {length} positions: {error[:length].max():.2f}")
assert error.max() < 0.01, "the cast changed the cosines"
