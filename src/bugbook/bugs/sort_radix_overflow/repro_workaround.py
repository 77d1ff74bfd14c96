"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def sort(keys, dim=-1, **options):  # in place of torch.sort
    if keys.dim() != 1:
        return keys.sort(dim=dim, **options)
    values, indices = keys[None].sort(**options)  # a row never takes the radix sort
    return torch.return_types.sort((values[0], indices[0]))


# --- The repro, with it
torch.set_num_threads(1)
for dtype in (torch.int32, torch.int64):
    keys = torch.arange(-20_000, 20_000, dtype=dtype)
    keys[::50] = torch.iinfo(dtype).max
    result = sort(keys, dim=0)
    assert result.values.tolist() == sorted(keys.tolist()), "the result is not the sorted input"
    assert torch.equal(keys[result.indices], result.values)

# --- A near miss: short keys with ties, and a matrix
table = torch.randint(-3, 3, (4, 50))
for keys in (table[0], table):
    for options in ({}, {"dim": 0}, {"descending": True, "stable": True}):
        assert all(map(torch.equal, sort(keys, **options), keys.sort(**options)))
