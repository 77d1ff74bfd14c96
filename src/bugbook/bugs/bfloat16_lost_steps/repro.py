"""This passes if AdamW moves a bfloat16 weight about as far as a float32 one."""

import torch


def travel(dtype):
    gain = torch.nn.Parameter(torch.ones(64, dtype=dtype))
    optimizer = torch.optim.AdamW([gain], lr=1e-3)
    for _ in range(300):
        optimizer.zero_grad()
        (gain.float() - 0.5).square().sum().backward()
        optimizer.step()
    return 1 - gain.float().mean().item()


single, half = travel(torch.float32), travel(torch.bfloat16)
assert half > 0.9 * single, f"the weight moved {single:.3f} in float32, and {half:.3f} in bfloat16"
