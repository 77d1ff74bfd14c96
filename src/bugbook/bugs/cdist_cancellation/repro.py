"""This passes if cdist finds each address's nearest depot, with 25 addresses and with 26."""

import torch

torch.manual_seed(0)
points = torch.tensor([48.8, 2.3]) + 0.05 * torch.rand(34, 2)  # latitude and longitude
depots, addresses = points[:8], points[8:]
nearest = (addresses[:, None] - depots).norm(dim=2).argmin(1)

for rows in (25, 26):
    wrong = (torch.cdist(addresses[:rows], depots).argmin(1) != nearest[:rows]).sum().item()
    print(f"{rows} rows: {wrong} wrong")
    assert wrong == 0, f"wrong nearest neighbours with {rows} rows"
