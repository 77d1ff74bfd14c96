"""Compare a dry GPU's peak memory with a real one's, on a few training programs."""

import json
import sys
from collections.abc import Callable

import torch
from torch import Tensor, nn

from bugbook import drygpu
from bugbook.core import markup
from bugbook.core.errors import exit_status
from bugbook.measure import units
from bugbook.measure.machine import Machine
from bugbook.measure.memory import without_values
from bugbook.process.command import run_process
from bugbook.process.limits import Limits
from tools.common import ROOT


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Dropout(), nn.Linear(4096, 1024))


def _convolutions() -> nn.Module:
    layers = ((nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()) for _ in range(4))
    return nn.Sequential(*(layer for three in layers for layer in three))


def _transformer() -> nn.Module:
    return nn.TransformerEncoderLayer(512, 8, batch_first=True)


# A model, the shape of its input, and whether it runs under autocast.
PROGRAMS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...], bool]] = {
    "MLP": (_mlp, (4096, 1024), False),
    "Convolutions": (_convolutions, (32, 32, 96, 96), False),
    "Transformer layer": (_transformer, (8, 1024, 512), False),
    "Transformer layer, bfloat16 autocast": (_transformer, (8, 1024, 512), True),
    "LSTM": (lambda: nn.LSTM(512, 512, 2), (32, 128, 512), False),
}


def _peak(build: Callable[[], nn.Module], shape: tuple[int, ...], autocast: bool) -> int:
    """The peak of `max_memory_allocated` over two AdamW steps."""
    torch._C._cuda_clearCublasWorkspaces()  # so that each program pays for its own
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    model, x = build().cuda(), torch.randn(shape, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            y = model(x)
        (y if isinstance(y, Tensor) else y[0]).float().square().mean().backward()
        optimizer.step()
    return torch.cuda.max_memory_allocated()


def peaks() -> list[int]:
    with without_values():
        return [_peak(*program) for program in PROGRAMS.values()]


def main() -> int:
    machine = Machine.choose("cuda")
    machine.prepare()
    code = "from tools.gpu.peaks import peaks; print(peaks())"
    major, minor = torch.cuda.get_device_capability()  # which sets the size of cuBLAS's workspace
    env = drygpu.environment(1) | {"BUGBOOK_DRY_CAPABILITY": f"{major}{minor}"}
    finished = run_process([sys.executable, "-c", code], Limits(300), env=env, cwd=ROOT)
    if finished.returncode:
        raise OSError(f"the programs failed on a dry GPU.\n{finished.stderr.strip()}")
    rows = [
        (name, units.size(here), units.size(on_dry), f"{on_dry / here:.2f}")
        for name, here, on_dry in zip(PROGRAMS, peaks(), json.loads(finished.stdout), strict=True)
    ]
    print(f"Peak memory of two training steps. This GPU is {machine.description}.")
    if machine.dry:
        print("Both columns are from dry GPUs, so their agreement says nothing.")
    header = ["Program", f"This GPU ({machine.evidence})", "A dry GPU (dry-gpu)", "Dry / this"]
    print(f"\n{markup.table(header, rows)}")
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
