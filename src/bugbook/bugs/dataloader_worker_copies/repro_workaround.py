"""This passes if the workaround cures the repro, and gives the strings back. It needs Linux."""

import sys

import torch
from torch.utils.data import DataLoader


# --- The workaround
class Strings:  # in place of a list: self.paths = Strings(paths)
    def __init__(self, strings):
        encoded = [string.encode(errors="surrogatepass") for string in strings]
        self.data = b"".join(encoded)
        self.ends = torch.tensor([0, *map(len, encoded)], device="cpu").cumsum(0)

    def __len__(self):
        return len(self.ends) - 1

    def __getitem__(self, index):
        i = range(len(self))[index]
        return self.data[self.ends[i] : self.ends[i + 1]].decode(errors="surrogatepass")


# --- The repro, with it
def private_mib(batch):  # runs in the worker, in place of collating the batch
    with open("/proc/self/smaps") as file:  # noqa: PTH123
        return sum(int(line.split()[1]) for line in file if "Private_Dirty" in line) / 1024


captions = [f"{i:0200}" for i in range(100_000)]
size = sum(map(sys.getsizeof, captions)) / 2**20
options = {"collate_fn": private_mib, "num_workers": 1, "multiprocessing_context": "fork"}
first, *_, last = DataLoader(Strings(captions), 5000, **options)
assert last - first < size / 2, "the worker copied the dataset by reading it"

# --- A near miss: a few strings, of any length and alphabet, come back as the same strings
few = ["cat", "", "a café in 東京 ", "ends in NUL\0", "not UTF-8: \udce9"]
assert [list(batch) for batch in DataLoader(Strings(few), 5)] == [few]
assert (list(Strings(few)), Strings(few)[-1], len(Strings([]))) == (few, few[-1], 0)
assert f"a photo of a {Strings(few)[0]}" == "a photo of a cat"
