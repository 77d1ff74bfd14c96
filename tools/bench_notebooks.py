"""Time `bugbook run ID` against a bare import of torch: python -m tools.bench_notebooks [ID...]

By default it runs the notebooks that have kernels.
"""

import sys
import tempfile
from functools import partial

from bugbook.core import host, markup
from tools.common import kernel_bugs, median_seconds, python

RUNS = 3


def main(names):
    with tempfile.TemporaryDirectory() as out:
        runs = [partial(python, "-m", "bugbook", "run", name, "--out", out) for name in names]
        bare, *times = median_seconds([partial(python, "-c", "import torch"), *runs], RUNS)
    print(f"On {host.processor_name()}, a bare import takes {bare:.2f} s. Medians of {RUNS} runs:")
    rows = [(name, f"{t:.1f}", f"{t / bare:.1f}") for name, t in zip(names, times, strict=True)]
    print(markup.table(["Notebook", "Seconds", "Bare imports"], rows))


if __name__ == "__main__":
    main(sys.argv[1:] or kernel_bugs())
