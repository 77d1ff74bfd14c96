"""Give dry GPUs values: torch's CUDA host code runs, and then the CPU fills in the results.

site/sitecustomize.py loads this package into the interpreter being examined, which has torch 2.11
or later and perhaps no bugbook. So it imports its own modules only, by relative names.
"""

import importlib
from collections.abc import Callable
from typing import Any

from . import nan_reads, operators, patches, standin


def install(after_import: Callable[[str, Callable[[Any], None]], object]) -> None:
    standin.start()
    patches.install()
    operators.install()
    if nan_reads.ENABLED:
        nan_reads.install()
    after_import("triton", lambda _: importlib.import_module(".triton_kernels", __name__).install())
    after_import("torch._inductor.runtime.benchmarking", patches.skip_inductor_benchmarks)
