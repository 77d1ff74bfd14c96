"""This passes if a worker can read its dataset without copying it. It needs Linux."""

import sys

from torch.utils.data import DataLoader


def private_mib(batch):  # runs in the worker, in place of collating the batch
    with open("/proc/self/smaps") as file:  # noqa: PTH123
        return sum(int(line.split()[1]) for line in file if "Private_Dirty" in line) / 1024


captions = [f"{i:0200}" for i in range(400_000)]
size = sum(map(sys.getsizeof, captions)) / 2**20
loader = DataLoader(
    captions, 20_000, collate_fn=private_mib, num_workers=1, multiprocessing_context="fork"
)
first, *_, last = loader

print(f"The dataset takes {size:.0f} MiB. The worker went from {first:.0f} to {last:.0f} MiB.")
assert last - first < size / 2, "the worker copied the dataset by reading it"
