"""This passes if a large tensor that fitted once fits again, beside a small one."""

import torch

MIB = 2**20
total = torch.cuda.get_device_properties(0).total_memory
torch.cuda.set_per_process_memory_fraction(256 * MIB / total)  # act as a very small GPU


def tensor(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


tensor(160)  # a temporary of the first step
small = tensor(8)  # something that stays, such as the optimizer's state
torch.cuda.empty_cache()
for segment in torch.cuda.memory_snapshot():
    print("a segment:", [(block["size"] // MIB, block["state"]) for block in segment["blocks"]])

refusal = ""
try:
    tensor(160)  # the same temporary, in the second step
except RuntimeError as error:
    refusal = ". ".join(str(error).split(". ")[:2])
assert not refusal, refusal
