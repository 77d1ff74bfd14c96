"""This passes if a float32 mask means the same to a float64 query as its float64 copy does."""

import torch
import torch.nn.functional as F

zeros = torch.zeros(1, 1, 32, 32, dtype=torch.float64)
identity = torch.eye(32, dtype=torch.float64)[None, None]  # so the output is the weights
causal = torch.full((32, 32), float("-inf")).triu(1)


def keys_seen_by_the_first_query(mask):
    weights = F.scaled_dot_product_attention(zeros, zeros, identity, mask)
    return weights[0, 0, 0].nonzero().flatten().tolist()


assert keys_seen_by_the_first_query(causal.double()) == [0]
seen = keys_seen_by_the_first_query(causal)
assert seen == [0], f"with a float32 causal mask, the first query sees keys {seen}"
