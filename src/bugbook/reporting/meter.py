"""Run a script in a fork and write down what it used, even if it crashes. See usage.py.

This text runs as a script, without bugbook. The fork matters twice: its parent outlives a crash,
and its ru_maxrss starts afresh, where a spawned process starts from its parent's peak.
"""

import ast
import json
import os
import resource
import sys
import tempfile
import time
import types
from contextlib import suppress
from pathlib import Path
from typing import IO

MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


def main(source: str, reading: str) -> None:
    Path("repro.py").write_text(source, encoding="utf-8")  # for whatever inspects its source
    with tempfile.TemporaryFile("w+") as log:
        if (pid := os.fork()) == 0:
            try:
                run(source, log)
            finally:
                os._exit(0)
        peak = os.wait4(pid, 0)[2].ru_maxrss * MAXRSS_BYTES
        ended = time.monotonic()
        log.seek(0)
        marks = [json.loads(line) for line in log]
    if len(marks) > 1:
        start, imported = marks[:2]
        end = marks[2] if len(marks) > 2 else {"time": ended, "peak": peak, "gpu": None}
        usage = {
            "import_seconds": imported["time"] - start["time"],
            "import_bytes": imported["peak"],
            "seconds": end["time"] - imported["time"],
            "peak_bytes": max(end["peak"], imported["peak"]),
            "gpu_bytes": end["gpu"],
        }
        Path(reading).write_text(json.dumps(usage))


def run(source: str, log: IO[str]) -> None:
    body = ast.parse(source).body
    split = end_of_imports(body)
    sys.modules["__meter__"] = sys.modules["__main__"]
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = "repro.py"
    future = [node for node in body if getattr(node, "module", "") == "__future__"]
    imports, rest = (
        compile(ast.Module(part, []), "repro.py", "exec")
        for part in (body[:split], future + body[split:])
    )
    mark(log)
    exec(imports, vars(module))
    if not split:
        __import__("torch")
    mark(log)
    with suppress(BaseException):  # the verdict comes from another run
        exec(rest, vars(module))
    mark(log)


def end_of_imports(body: list[ast.stmt]) -> int:
    """Just past the first import of torch, and the imports that follow it directly."""
    end = 0
    for number, statement in enumerate(body):
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if end and not is_import:
            break
        if is_import and (end or "torch" in ast.unparse(statement)):
            end = number + 1
    return end


def mark(log: IO[str]) -> None:
    gpu = None
    with suppress(Exception):  # torch is not imported yet, or the device has faulted
        cuda = sys.modules["torch"].cuda
        if cuda.is_initialized():
            cuda.synchronize()
            gpu = sum(map(cuda.max_memory_allocated, range(cuda.device_count())))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_BYTES
    print(json.dumps({"time": time.monotonic(), "peak": peak, "gpu": gpu}), file=log, flush=True)
