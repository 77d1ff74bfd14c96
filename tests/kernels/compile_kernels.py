"""Make real calls to the fixes, and compile what they would launch, for a GPU that is not here.

    python compile_kernels.py CAPABILITY

Prints a JSON record per call. The tensors are on the meta device, so any size costs nothing.
"""

import json
import re
import sys
from contextlib import contextmanager

import torch
import triton
from triton.backends.compiler import GPUTarget

from bugbook.kernels import route

launches, guards = [], []


class AbsentGpu:
    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


@contextmanager
def recording_guard(device):
    guards.append(str(device))
    yield
    guards.pop()


def compile_only(kernel, grid):
    def launch(*args, **kwargs):
        compiled = kernel.run(*args, grid=grid, warmup=True, **kwargs)
        ptx = compiled.asm["ptx"]
        launches.append(
            {
                "cubin_bytes": len(compiled.asm["cubin"]),
                "target": re.search(r"\.target sm_(\d+)", ptx)[1],
                "vector_loads": bool(re.search(r"ld\.global\S*\.v[24]\.b(32|64)", ptx)),
                "wide": kwargs["WIDE"],
                "programs": grid[0],
                "guarded_by": guards[-1] if guards else None,
                "output_bytes": args[0].nbytes,
            }
        )

    return launch


def calls():
    from bugbook.bugs.btrifact_empty_info.fix import lu_factor
    from bugbook.bugs.heaviside_cpu_scalar.fix import heaviside
    from bugbook.bugs.mean_split_reduction.fix import mean
    from bugbook.bugs.permute_negative_dims.fix import permute
    from bugbook.bugs.rsub_wrong_device.fix import rsub

    def meta(*shape, dtype=torch.float32):
        return torch.empty(shape, dtype=dtype, device="meta")

    half, int8 = {"dtype": torch.bfloat16}, {"dtype": torch.int8}
    return {
        "rsub": lambda: rsub(meta(2**29), 1),
        "rsub, huge": lambda: rsub(meta(2**32, **half), torch.tensor(1.0)),
        "rsub, mixed": lambda: rsub(meta(5, 7, **int8).T, meta(5, dtype=torch.float64), alpha=2),
        "rsub, integers": lambda: rsub(meta(5, **int8), 3, alpha=2),
        "heaviside": lambda: heaviside(meta(2**29), torch.tensor(0.5)),
        "heaviside, huge": lambda: heaviside(torch.tensor(0, **half), meta(2**32, **half)),
        "heaviside, bool": lambda: heaviside(meta(7, dtype=torch.bool), torch.tensor(True)),
        "mean": lambda: mean(meta(1_838_860_800)),
        "mean, huge": lambda: mean(meta(2**36, **half)),
        "mean of columns, huge": lambda: mean(meta(2**18, 2**14), 0),
        "mean, strided": lambda: mean(meta(5, 7, 9, dtype=torch.float64)[:, ::2], (0, 2)),
        "mean of one": lambda: mean(meta(1)),
        "permute": lambda: permute(meta(16384, 16384), (1, 0), copy=True),
        "permute, huge": lambda: permute(meta(2**13, 256, 3136, **half), (0, 2, 1), copy=True),
        "permute of one": lambda: permute(meta(1, 1, **int8), (1, 0), copy=True),
        "lu, 4": lambda: lu_factor(meta(2**20, 4, 4)),
        "lu, 32": lambda: lu_factor(meta(2**14, 32, 32)),
        "lu, huge": lambda: lu_factor(meta(2**28, 5, 3, dtype=torch.float64)),
        "lu of one": lambda: lu_factor(meta(1, 1)),
    }


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentGpu())
    triton.JITFunction.__getitem__ = compile_only
    route.obstacle = lambda device: None
    route.launching_on = recording_guard
    records = {}
    for name, call in calls().items():
        call()
        records[name] = launches.copy()
        launches.clear()
    print(json.dumps(records))
