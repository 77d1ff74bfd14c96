"""How long `bugbook run ID` takes, in bare imports of torch. The default is the founding five."""

import statistics
import subprocess
import sys
import tempfile
import time

from bugbook.catalog import discovery
from bugbook.core import host, markup

RUNS = 3


def seconds(*arguments):
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main(names):
    bugs = discovery.built_in().all_bugs()
    names = names or [bug.id for bug in bugs if (bug.folder / "kernel.py").exists()]
    bare = seconds("-c", "import torch")
    print(f"On {host.processor_name()}, a bare import takes {bare:.2f} s. Medians of {RUNS} runs:")
    with tempfile.TemporaryDirectory() as out:
        taken = {name: seconds("-m", "bugbook", "run", name, "--out", out) for name in names}
    rows = [(name, f"{its:.1f}", f"{its / bare:.1f}") for name, its in taken.items()]
    print(markup.table(["Notebook", "Seconds", "Bare imports"], rows))


if __name__ == "__main__":
    main(sys.argv[1:])
