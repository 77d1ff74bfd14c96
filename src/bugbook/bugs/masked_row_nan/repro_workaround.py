"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
# Pass it as attn_mask, in place of both. With is_causal=True, torch may ignore this mask.
def one_mask(attn_mask, key_padding_mask, heads):
    mask = attn_mask | key_padding_mask.repeat_interleave(heads, 0)[:, None]
    return mask & ~mask.all(-1, keepdim=True)  # a query with no key may see them all


# --- The repro, with it: the gradients are those of the sequence without its padding
torch.manual_seed(0)
attention = torch.nn.MultiheadAttention(8, 2)
x = torch.randn(4, 1, 8)  # positions, batch, features
padding = torch.tensor([[True, False, False, False]])
future = torch.ones(4, 4).triu(1).bool()


def gradients(out):
    return torch.autograd.grad(out.square().mean(), list(attention.parameters()))


padded = attention(x, x, x, attn_mask=one_mask(future, padding, 2))[0][1:]
bare = attention(x[1:], x[1:], x[1:], attn_mask=future[1:, 1:])[0]
torch.testing.assert_close(gradients(padded), gradients(bare))

# --- The same in an encoder of two layers, on the fast path of evaluation
layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
encoder, x = torch.nn.TransformerEncoder(layer, 2).eval(), torch.randn(1, 4, 8)
with torch.no_grad():
    padded = encoder(x, one_mask(future, padding, 2))[:, 1:]
    torch.testing.assert_close(padded, encoder(x[:, 1:], future[1:, 1:]))

# --- A near miss: padding on the right, which leaves every query a key
x, padding = torch.randn(4, 3, 8), torch.arange(4) >= torch.tensor([[4], [2], [1]])
torch.testing.assert_close(
    attention(x, x, x, attn_mask=one_mask(future, padding, 2)),
    attention(x, x, x, attn_mask=future, key_padding_mask=padding),
)
