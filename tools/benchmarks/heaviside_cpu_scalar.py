from functools import partial

import torch

from bugbook.bugs.heaviside_cpu_scalar.fix import heaviside
from tools.benchmark import Benchmark

_ours, _theirs = (partial(f, values=torch.tensor(0.5)) for f in (heaviside, torch.heaviside))
CASES = [Benchmark("heaviside, 2^29 float32", 0.99, (2**29,), _ours, _theirs)]
