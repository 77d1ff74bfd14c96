from bugbook.bugs.rsub_wrong_device.fix import rsub
from tools.benchmark import Benchmark

CASES = [Benchmark("rsub, 2^29 float32", 0.99, (2**29,), lambda x: rsub(x, 1), lambda x: 1 - x)]
