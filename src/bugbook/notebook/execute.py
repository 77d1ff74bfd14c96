"""The job that runs one notebook. It carries all that it needs, so it can run on any machine."""

import copy
import dataclasses
import json
import os
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nbformat import NotebookNode
from tqdm import tqdm

from bugbook import drygpu
from bugbook.catalog import discovery
from bugbook.catalog.records import Bundle
from bugbook.core.errors import UsageError
from bugbook.notebook import notebooks, results
from bugbook.notebook.results import RunResult
from bugbook.process.command import run_process
from bugbook.process.gpus import lease
from bugbook.process.limits import Limits


@dataclass(frozen=True)
class NotebookJob:
    id: str
    notebook: NotebookNode
    parameters: Mapping[str, object]
    seconds: float
    bundle: Bundle
    gpus: int = 1  # to reserve for it, if the machine has that many
    dry_gpus: int = 0


def execute(job: NotebookJob) -> tuple[NotebookNode, RunResult]:
    if job.dry_gpus:
        try:
            env = drygpu.environment(job.dry_gpus)
        except drygpu.Unavailable as reason:  # on a cluster's worker
            return _without_outputs(job.notebook), RunResult(job.id, "failed", str(reason))
        return _execute(job, job.parameters, env)
    device = str(job.parameters.get("device", "auto"))
    with lease(job.gpus, device) as env:
        renamed = {"device": "cuda:0"} if env and ":" in device else {}  # it sees no other GPU
        return _execute(job, {**job.parameters, **renamed}, env)


def _execute(
    job: NotebookJob, parameters: Mapping[str, object], env: dict[str, str]
) -> tuple[NotebookNode, RunResult]:
    started, limits = time.monotonic(), Limits(seconds=job.seconds)
    notebook = _without_outputs(job.notebook)
    cells = len(notebooks.code_cells(notebook)) + bool(job.parameters)
    with (
        tempfile.TemporaryDirectory(prefix="bugbook-") as scratch,
        tqdm(desc=job.id, total=cells, unit="cell", leave=False, disable=None) as progress,
    ):
        if progress.disable:
            tqdm.write(f"{job.id}: running {cells} cells", file=sys.stderr)
        folder = Path(scratch)
        work = job.bundle.unpack(folder / "work")
        (folder / "in.ipynb").write_text(notebooks.to_text(notebook), encoding="utf-8")
        arguments = [scratch, json.dumps(parameters)]
        finished = run_process(
            [sys.executable, "-Pm", "bugbook.notebook.worker", *arguments],
            limits,
            env=_environment(folder / "work") | env,
            cwd=work,
            listen=lambda message: progress.update(),
        )
        with suppress(UsageError):  # stopped before it wrote, or while it did
            notebook = notebooks.read(folder / "out.ipynb")
    notebooks.stamp(notebook)
    why = finished.failure(limits)
    in_a_cell = why and notebooks.mark_stopped(notebook, why)
    result = results.of_notebook(job.id, notebook, None if in_a_cell else why)
    seconds = round(time.monotonic() - started, 1)
    return notebook, dataclasses.replace(result, seconds=seconds, parameters=job.parameters)


def _without_outputs(notebook: NotebookNode) -> NotebookNode:
    cleared = copy.deepcopy(notebook)
    for cell in notebooks.code_cells(cleared):
        cell.update(outputs=[], execution_count=None)
        cell.metadata.pop("papermill", None)
    return cleared


def _environment(root: Path) -> dict[str, str]:
    """PYTHONPATH with the workbook on it, made absolute since the worker starts elsewhere."""
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    path = [str(Path(entry).absolute()) for entry in entries]
    helpers = [str(root)] if (root / discovery.MARKER).exists() else []
    # Two notebooks run at once, and spinning OpenMP threads would starve each other.
    waiting = os.getenv("OMP_WAIT_POLICY", "PASSIVE")
    return {"PYTHONPATH": os.pathsep.join(path + helpers), "OMP_WAIT_POLICY": waiting}
