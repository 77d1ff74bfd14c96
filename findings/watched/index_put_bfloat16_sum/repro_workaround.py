import torch

ones, index = torch.ones(1000, dtype=torch.bfloat16), torch.zeros(1000, dtype=torch.int64)

# --- The workaround
total = torch.zeros(1).index_put((index,), ones.float(), accumulate=True).bfloat16()

# --- The check
assert total == 1000, total
