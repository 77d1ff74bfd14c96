"""This passes if the file for one row is about as large as that row."""

import io

import torch

batch = torch.ones(256, 4096)
row, file = batch[0], io.BytesIO()
torch.save(row, file)

times = len(file.getvalue()) / (row.numel() * row.element_size())
assert times < 2, f"the file is {times:.0f} times as large as the row"
