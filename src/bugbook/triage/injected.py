"""The functions that reruns.py makes a script call.

This file is copied beside the script, and runs under any Python from 3.7, without bugbook.
"""

from __future__ import annotations

import atexit
import json
import os
import resource
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

MARK = "bugbook steps: "
_SAMPLES = 32  # for each loop
_ENOUGH_SECONDS, _ENOUGH_BYTES, _ENOUGH_STEPS = 10, 2**30, 8

# For each loop: the steps so far, how many lie between samples, and the samples.
_loops: dict[int, list[Any]] = {}


def without_compiling(model: Any = None, **options: Any) -> Any:
    return _compile(model, options, disable=True)


def eager(model: Any = None, **options: Any) -> Any:
    return _compile(model, options, backend="eager")


def aot_eager(model: Any = None, **options: Any) -> Any:
    return _compile(model, options, backend="aot_eager")


def _compile(model: Any, options: dict[str, Any], **instead: Any) -> Any:
    kept = {name: value for name, value in options.items() if name not in ("mode", "options")}
    return sys.modules["torch"].compile(model, **{**kept, **instead})


def steps(items: Iterable[Any], loop: int) -> Iterator[Any]:
    for item in items:
        step(loop)
        yield item
    step(loop)


def step(loop: int) -> bool:
    """Note the memory in use. A loop that has shown enough is stopped, since many never end."""
    if not _loops:
        atexit.register(_print_samples)
    state = _loops.setdefault(loop, [0, 1, []])
    count, stride, samples = state
    state[0] += 1
    if count % stride == 0:
        samples.append([count, time.monotonic(), _resident(), _on_the_gpu()])
        _, seconds, grown, _ = (last - first for first, last in zip(samples[0], samples[-1]))  # noqa: B905
        if count >= _ENOUGH_STEPS and (seconds > _ENOUGH_SECONDS or grown > _ENOUGH_BYTES):
            sys.exit(0)
        if len(samples) > _SAMPLES:
            state[1:] = stride * 2, samples[::2]
    return True


def _resident() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _on_the_gpu() -> int:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return int(cuda.memory_allocated()) if cuda and cuda.is_initialized() else 0


def _print_samples() -> None:
    """Print the samples of the loop that took longest. The others may only build its data."""
    runs = [samples for _, _, samples in _loops.values()]
    longest = max(runs, key=lambda samples: samples[-1][1] - samples[0][1])
    rows = [[count, host, gpu] for count, _, host, gpu in longest]
    print(f"\n{MARK}{json.dumps(rows)}", file=sys.stderr)
