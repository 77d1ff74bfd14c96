"""This passes if long vectors with every possible top byte are sorted rightly."""

import torch

torch.set_num_threads(1)
for dtype in (torch.int8, torch.int16, torch.int32, torch.int64):
    top_bytes = torch.arange(-128, 128).repeat(200)
    keys = (top_bytes * 2 ** (torch.iinfo(dtype).bits - 8)).to(dtype)
    assert keys.sort().values.tolist() == sorted(keys.tolist()), f"sort fails for {dtype}"
    assert keys.unique().tolist() == sorted(set(keys.tolist())), f"unique fails for {dtype}"
