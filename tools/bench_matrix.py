"""Time `bugbook matrix` against a shell loop, and as the scripts grow in number.

    python -m tools.bench_matrix [SCRIPT...]

It uses the running interpreter's torch. Without scripts it compares 13 small ones of its own.
"""

import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tools.common import python, timed

SIZES = (30, 100, 300)


def small_scripts(folder, count):
    """Write `count` scripts, of which a third fail."""
    for number in range(count):
        (path := folder / f"{number}.py").write_text(
            f"import torch\nx = torch.full((64, 64), {number % 3}.0, requires_grad=True)\n"
            "(x @ x).sum().backward()\nassert x.grad.min() > 0\n"
        )
        yield path


def shell_loop(scripts):
    """The seconds, and which scripts passed."""
    return timed(lambda: [python(script, check=False).returncode == 0 for script in scripts])


def matrix(scripts):
    """The same from one job at a time, and the peak memory of bugbook's own process."""
    command = [sys.executable, "-m", "bugbook", "matrix", *scripts, "--jobs", "1", "--json"]
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as printed, psutil.Popen(command, stdout=printed) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        printed.seek(0)
        results = json.load(printed)["results"]
    return seconds, [result["verdict"] == "absent" for result in results], peak


def main(given):
    with tempfile.TemporaryDirectory() as scratch:
        small = list(small_scripts(Path(scratch), max(SIZES)))
        compared = given or small[:13]
        (slow, expected), (quick, passed, _) = shell_loop(compared), matrix(compared)
        print(f"{len(compared)} scripts: loop {slow:.1f} s, matrix {quick:.1f} s")
        print(f"{slow / quick:.1f} times faster; the same verdicts: {passed == expected}")
        for size in SIZES:
            seconds, _, peak = matrix(small[:size])
            print(f"{size} scripts: {seconds:.1f} s, {peak / 10**6:.0f} MB")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main(sys.argv[1:])
