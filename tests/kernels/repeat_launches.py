"""Call the fixes again and again on dry GPUs, and record what reaches Triton's launcher.

After each planned launch, Triton's own dispatch is given the same arguments, so that a test can
compare the two. Prints a JSON list of such pairs for each scenario.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import torch
import triton
from triton.backends.nvidia.driver import CudaLauncher

from bugbook.bugs.btrifact_empty_info.fix import lu_factor
from bugbook.bugs.heaviside_cpu_scalar.fix import heaviside
from bugbook.bugs.mean_split_reduction.fix import mean
from bugbook.bugs.permute_negative_dims.fix import permute
from bugbook.bugs.rsub_wrong_device.fix import rsub
from bugbook.kernels import plans

seen, dispatches, pairs, hooked = [], [], [], []
launch, dispatch, run = CudaLauncher.__call__, triton.JITFunction.run, plans.Launch.run


def recording_launch(launcher, *args):
    arguments = args[9:]
    seen.append(
        {
            "kernel": id(launcher),
            "grid": args[:3],
            "stream": args[3],
            "device": torch.cuda.current_device(),
            "tensors_on": sorted({a.get_device() for a in arguments if torch.is_tensor(a)}),
            "arguments": [a.data_ptr() if torch.is_tensor(a) else a for a in arguments],
        }
    )
    launch(launcher, *args)


def recording_dispatch(kernel, *args, **kwargs):
    dispatches.append(kernel)
    return dispatch(kernel, *args, **kwargs)


def run_both_ways(plan, *values):
    for record in (seen, dispatches, hooked):
        record.clear()
    run(plan, *values)
    pair = {"dispatched": bool(dispatches), "hooks": len(hooked)}
    with patch.object(plan, "_compiled", {}):
        run(plan, *values)
    pair["ours"], pair["tritons"] = seen
    pairs.append(pair)


def every_fix(device="cuda:0", offset=0, dtype=torch.float32):
    x = torch.empty(offset + 32, dtype=dtype, device=device)[offset:].view(2, 4, 4)
    heaviside(x, torch.tensor(0.5, dtype=dtype))
    rsub(x, 1)
    mean(x)
    permute(x, (0, -1, -2), copy=True)
    lu_factor(x)


def changed_scalars():
    x = torch.empty(8, dtype=torch.int64, device="cuda:0")
    for number in (1, 16, 0, -3, 2**40):  # each of a kind that Triton would specialise on
        rsub(x, number, alpha=number)
        heaviside(x, torch.tensor(number))


def on_a_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        every_fix()


def in_a_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(every_fix, "cuda:1").result()


def with_a_hook():
    triton.knobs.runtime.launch_enter_hook.add(hooked.append)
    every_fix()
    triton.knobs.runtime.launch_enter_hook.remove(hooked.append)


def with_an_unknown_triton():
    with patch.object(plans, "_KNOWN_LAUNCHER", False):
        every_fix()


SCENARIOS = {
    "first": every_fix,
    "again": every_fix,
    "misaligned": lambda: every_fix(offset=1),
    "misaligned otherwise": lambda: every_fix(offset=2),
    "aligned again": lambda: every_fix(offset=4),
    "float64": lambda: every_fix(dtype=torch.float64),
    "second GPU": lambda: every_fix("cuda:1"),
    "second GPU again": lambda: every_fix("cuda:1"),
    "first GPU again": every_fix,
    "scalars": changed_scalars,
    "stream": on_a_stream,
    "thread": in_a_thread,
    "hook": with_a_hook,
    "unknown Triton": with_an_unknown_triton,
}

if __name__ == "__main__":
    CudaLauncher.__call__, triton.JITFunction.run = recording_launch, recording_dispatch
    plans.Launch.run = run_both_ways
    records = {}
    for name, scenario in SCENARIOS.items():
        scenario()
        assert torch.cuda.current_device() == 0, name
        records[name] = pairs.copy()
        pairs.clear()
    print(json.dumps(records))
