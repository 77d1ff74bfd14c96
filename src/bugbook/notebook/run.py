"""Check a request to run notebooks, run them, and store what comes back."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from tqdm import tqdm

from bugbook import drygpu
from bugbook.catalog import bundle, discovery, parameters
from bugbook.catalog.parameters import Parameters
from bugbook.catalog.records import Chapter
from bugbook.core import host
from bugbook.core.errors import UsageError
from bugbook.core.requirements import require_recent_torch
from bugbook.measure import probe
from bugbook.notebook import notebooks, results
from bugbook.notebook.execute import NotebookJob, execute
from bugbook.notebook.migration import migrate
from bugbook.notebook.printing import MAX_PRINTED
from bugbook.notebook.results import RunResult
from bugbook.process.jobs import run_jobs

_DEFAULT_SECONDS = 900.0
_BYTES_FOR_TWO = 6 * 2**30


def run_notebooks(
    chapters: Sequence[Chapter],
    given: Mapping[str, object],
    out: Path,
    *,
    seconds: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    dry_gpus: int = 0,
) -> list[RunResult]:
    if dry_gpus:
        given = {"device": "cuda", **given}
    checked = parameters.parse(given)
    if dry_gpus and checked.device == "cpu":
        raise UsageError("--dry-gpus runs the notebooks on CUDA, so the device cannot be cpu.")
    dry_gpus = dry_gpus or drygpu.inherited()
    injected = {name: value for name, value in asdict(checked).items() if name in given}
    jobs = [replace(job_for(c, injected, seconds), dry_gpus=dry_gpus) for c in chapters]
    workbook = discovery.current()
    sources = [
        *(workbook.folder / name for name in workbook.notebooks),
        *(c.notebook.parent for c in chapters),
    ]
    if out.resolve() in map(Path.resolve, sources):
        raise UsageError(f"--out {out} holds the notebooks themselves. Choose another folder.")
    if not scheduler:  # a cluster's devices are not this machine's
        require_recent_torch("the notebooks")
        env = drygpu.environment(dry_gpus) if dry_gpus else {}
        if checked.device.startswith("cuda") or checked.max_mib:
            probe.describe(checked.device, env, checked.max_mib)
    folder = results.output_folder(out)
    folder.check(f"{job.id}.ipynb" for job in jobs)

    finished, workers = {}, workers or _default_workers(checked, dry_gpus)
    for job, (notebook, result) in run_jobs(execute, jobs, workers=workers, scheduler=scheduler):
        folder.write({f"{job.id}.ipynb": notebooks.to_text(notebook)})
        results.store(out, result)
        finished[job.id] = result
        if any(cell.metadata.get("shortened") for cell in notebook.cells):
            words = f"a cell printed over {MAX_PRINTED:,} characters, so its middle is left out"
            tqdm.write(f"{job.id}: {words}", file=sys.stderr)
        ending = (
            f"{result.status}: {result.error}" if result.error else f"done in {result.seconds} s"
        )
        tqdm.write(f"[{len(finished)}/{len(jobs)}] {job.id}: {ending}", file=sys.stderr)
    return [finished[job.id] for job in jobs]


def _default_workers(checked: Parameters, dry_gpus: int) -> int:
    """Two where they fit, since a notebook spends much of its time waiting for a child."""
    may_use_gpu = checked.device != "cpu" and not dry_gpus and shutil.which("nvidia-smi")
    roomy = host.free_memory() >= _BYTES_FOR_TWO and (os.cpu_count() or 1) >= 2
    return 2 if roomy and not may_use_gpu else 1


def job_for(
    chapter: Chapter, injected: Mapping[str, object], seconds: float | None = None
) -> NotebookJob:
    bug, notebook = chapter.bug, notebooks.read(chapter.notebook)
    migrate(notebook)
    seconds = seconds or max(_DEFAULT_SECONDS, 4 * bug.timeout if bug else 0)
    files, gpus = bundle.of(chapter.notebook.parent), max(bug.gpus if bug else 0, 1)
    return NotebookJob(chapter.id, notebook, injected, seconds, files, gpus=gpus)
