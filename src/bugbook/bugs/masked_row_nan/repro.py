"""This passes if padding that is left out of the loss does not reach the gradients."""

import torch

torch.manual_seed(0)
attention = torch.nn.MultiheadAttention(8, 2)
x = torch.randn(4, 1, 8)  # positions, batch, features
padding = torch.tensor([[True, False, False, False]])
future = torch.ones(4, 4).triu(1).bool()

out, _ = attention(x, x, x, key_padding_mask=padding, attn_mask=future)
loss = out[1:].square().mean()
loss.backward()

bad = [name for name, p in attention.named_parameters() if p.grad.isnan().any()]
assert not bad, f"the loss is {loss.item():.2f}, with NaN gradients in {bad}"
