"""This passes if no_grad leaves the output as it is."""

import torch

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
x = torch.randn(2, 6, 16)
position = torch.arange(6.0)
bias = -0.1 * (position[:, None] - position).abs()

expected = layer(x, src_mask=bias)
with torch.no_grad():
    error = (layer(x, src_mask=bias) - expected).abs().max().item()
assert error < 1e-4, f"no_grad changes the output by {error:.2f}"
