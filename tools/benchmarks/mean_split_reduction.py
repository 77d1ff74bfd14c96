import torch

from bugbook.bugs.mean_split_reduction.fix import mean
from tools.benchmark import Benchmark

CASES = [Benchmark("mean, 1,838,860,800 float32", 1.03, (1_838_860_800,), mean, torch.mean)]
