"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
@torch.no_grad()
def trunc_normal_(tensor, mean=0.0, std=1.0, a=-2.0, b=2.0, **options):
    assert std > 0
    assert a <= mean <= b
    a, b = max(a, mean - 6 * std), min(b, mean + 6 * std)
    wide = tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor
    return tensor.copy_(torch.nn.init.trunc_normal_(wide, mean, std, a, b, **options))


# --- The repro, with it
torch.manual_seed(0)
for dtype in (torch.float16, torch.bfloat16):
    weight = torch.empty(512, 512, dtype=dtype, requires_grad=True)
    trunc_normal_(weight, std=0.02)
    weight.square().mean().backward()
    torch.optim.SGD([weight], lr=0.01).step()
    assert weight.abs().max() < 0.121
    assert abs(weight.float().std() - 0.02) < 0.0002

# --- A near miss: float32, and bounds of two standard deviations
results = []
for init in (trunc_normal_, torch.nn.init.trunc_normal_):
    torch.manual_seed(0)
    results.append(init(torch.empty(64, 64), std=0.02, a=-0.04, b=0.04))
assert torch.equal(*results)
