"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import os
import tempfile

import torch

# --- The workaround
import torch._functorch.config

torch._functorch.config.enable_autograd_cache = False

# --- The repro, with it. The lite mode has the bug too, and needs no C++ compiler.
os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()


def loss(error, scale):
    return torch.nn.functional.huber_loss(error, torch.zeros(1), delta=scale / 2) / scale


compiled, error = torch.compile(loss, dynamic=True, mode="lite"), torch.tensor([10.0])
for scale in (8.0, 2.0):
    got, expected = compiled(error, scale).item(), loss(error, scale).item()
    assert got == expected, f"at scale {scale}: {got} compiled, and {expected} in eager mode"

# --- A near miss: a float in arithmetic alone still compiles once
times = torch.compile(lambda x, s: x * s, dynamic=True, mode="lite")
assert times(error, 2.0).item() == 20
with torch.compiler.set_stance("fail_on_recompile"):
    assert times(error, 3.0).item() == 30
