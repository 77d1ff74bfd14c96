import torch

ones, index = torch.ones(1000, dtype=torch.bfloat16), torch.zeros(1000, dtype=torch.int64)
total = ones.new_zeros(1).index_put((index,), ones, accumulate=True)
assert total == 1000, total
