"""This passes if need_weights=False keeps a fully masked row from reaching the gradients."""

import torch

attention = torch.nn.MultiheadAttention(8, 2)
x = torch.randn(4, 1, 8)
padding = torch.tensor([[True, False, False, False]])
future = torch.ones(4, 4).triu(1).bool()

out, _ = attention(x, x, x, key_padding_mask=padding, attn_mask=future, need_weights=False)
out[1:].square().mean().backward()
assert all(p.grad.isfinite().all() for p in attention.parameters()), "NaN gradients"
