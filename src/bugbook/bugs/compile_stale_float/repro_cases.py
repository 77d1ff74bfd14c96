"""Print, as JSON, which uses of a changing float give a wrong result. It needs torch 2.10."""

import json

import torch
import torch.nn.functional as F
from torch._inductor.utils import fresh_cache

cases = {
    "x * s": lambda x, s: x * s,
    "F.huber_loss(x, x.T, delta=s / 2)": lambda x, s: F.huber_loss(x, x.T, delta=s / 2),
    "F.huber_loss(x, x.T, delta=s) * s": lambda x, s: F.huber_loss(x, x.T, delta=s) * s,
    "F.huber_loss(x, x.T, delta=s / 2) * s": lambda x, s: F.huber_loss(x, x.T, delta=s / 2) * s,
    "F.rms_norm(x * s, [4], eps=s / 2)": lambda x, s: F.rms_norm(x * s, [4], eps=s / 2),
    "F.cross_entropy(x * s, x, label_smoothing=s / 2)": (
        lambda x, s: F.cross_entropy(x * s, x, label_smoothing=s / 2)
    ),
    "F.leaky_relu(x * s, s / 2)": lambda x, s: F.leaky_relu(x * s, s / 2),
    "(x * s).clamp(max=s)": lambda x, s: (x * s).clamp(max=s),
}
x, stale = torch.linspace(-4, 4, 16).view(4, 4), {}
for name, function in cases.items():
    torch.compiler.reset()
    with fresh_cache():
        compiled = torch.compile(function, mode="lite")
        right = [torch.allclose(compiled(x, s), function(x, s)) for s in (0.9, 0.6, 0.3)]
    stale[name] = not all(right)
print(json.dumps(stale))
