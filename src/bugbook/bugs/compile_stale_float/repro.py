"""This passes if the compiled loss follows its scale."""

import os
import tempfile

import torch

os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()  # the bug would spoil your own cache


def loss(error, scale):
    return torch.nn.functional.huber_loss(error, torch.zeros(1), delta=scale / 2) / scale


# Without dynamic=True it takes one more call, and one more compilation.
compiled, error = torch.compile(loss, dynamic=True), torch.tensor([10.0])
for scale in (8.0, 2.0):
    got, expected = compiled(error, scale).item(), loss(error, scale).item()
    assert got == expected, f"at scale {scale}: {got} compiled, and {expected} in eager mode"
