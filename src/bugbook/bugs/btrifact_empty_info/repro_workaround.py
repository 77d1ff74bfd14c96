"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def status(a, info):  # in place of the `info` from factoring `a`
    return info if a.numel() else torch.zeros_like(info)


# --- The repro, with it. No release leaves the sevens in `info`, so this puts them there.
a = torch.zeros(2, 0, 0)
info = status(a, torch.linalg.lu_factor_ex(a).info.fill_(7))
assert info.tolist() == [0, 0], f"info is {info.tolist()}"

# --- A near miss: a singular matrix is still reported
a = torch.tensor([[[1.0, 2.0], [3.0, 4.0]], [[1.0, 2.0], [2.0, 4.0]]])
assert status(a, torch.linalg.lu_factor_ex(a).info).tolist() == [0, 2]
