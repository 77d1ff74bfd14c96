"""This passes if factoring 0 x 0 matrices succeeds."""

import torch

a = torch.zeros(2, 0, 0, device="cuda")
used = [torch.tensor([7, 7], dtype=torch.int32, device="cuda") for _ in range(8)]
del used  # back to the caching allocator, sevens and all

if hasattr(torch, "btrifact_with_info"):
    info = torch.btrifact_with_info(a)[2]
elif hasattr(torch, "lu") and not hasattr(getattr(torch, "linalg", None), "lu_factor_ex"):
    info = torch.lu(a, get_infos=True)[2]
else:
    info = torch.linalg.lu_factor_ex(a).info
assert info.tolist() == [0, 0], f"info is {info.tolist()}"
