"""Hand a job to a worker process, and gather its results."""

import math
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
from tqdm import tqdm

from bugbook import drygpu
from bugbook.core.errors import UsageError
from bugbook.hunt.cases import DRY
from bugbook.hunt.detectors import DETECTORS
from bugbook.hunt.sweep.journal import Journal
from bugbook.hunt.sweep.messages import OperatorResult, Refusal, Started, WorkerMessage
from bugbook.hunt.sweep.plan import OUTPUT_BYTES, Job
from bugbook.process.limits import Limits, describe_exit
from bugbook.process.server import server_for

_WORKER = "bugbook.hunt.sweep.worker"
Results = list[tuple[Job, OperatorResult]]  # each with the job that it came from


@dataclass(frozen=True)
class Workers:
    """Where a hunt's work runs, and where its progress goes."""

    count: int
    scheduler: str | None = None
    journal: Journal = field(default_factory=Journal)
    shows_progress: bool = False

    def bar(self, *, shown: bool = True, **settings: Any) -> "tqdm[Any]":
        interval = 0.1 if sys.stderr.isatty() else 10
        return tqdm(disable=not (shown and self.shows_progress), mininterval=interval, **settings)


def run_worker(
    job: Job, listen: Callable[[Started | OperatorResult], None] = lambda message: None
) -> list[OperatorResult]:
    """Return the job's results. `listen` hears each message as it comes."""
    # glibc does not mark the blocks that it hands out from its per-thread cache.
    env = environment(job) | {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    if any(task.place == DRY and not task.obstacle for task in job.tasks):
        try:
            env |= (drygpu.environment if job.dry_values else drygpu.sweep_environment)(
                job.dry_gpus
            )
        except drygpu.Unavailable as reason:  # only on another machine of a cluster
            tasks = (replace(t, obstacle=str(reason)) if t.place == DRY else t for t in job.tasks)
            job = replace(job, tasks=tuple(tasks))
    preload = [f"{_WORKER}:preload" if job.stays_warm else _WORKER]
    limits = Limits(math.inf, output_bytes=OUTPUT_BYTES)  # the worker limits each case
    results = []
    with (
        tempfile.TemporaryDirectory(prefix="bugbook-") as scratch,
        server_for(env, preload, keep_warm=job.stays_warm) as server,
    ):
        job_file = Path(scratch, "job.pickle")
        job_file.write_bytes(pickle.dumps(job))
        arguments = {"job_file": str(job_file), "path": _import_path()}
        for sent in server.request({"call": f"{_WORKER}:main", "arguments": arguments}, limits):
            message = msgspec.convert(sent, WorkerMessage)
            if isinstance(message, Refusal):
                raise UsageError(message.text)
            listen(message)
            if isinstance(message, OperatorResult):
                results.append(message)
        finished = server.finish_request()
        if finished.returncode or not server.exit or finished.exceeded:
            ending = finished.exceeded or describe_exit(finished.returncode)
            raise OSError(f"a worker failed ({ending}): {finished.stderr.strip()[-500:]}")
    return results


def first_fault(results: Results) -> str | None:
    """The device fault that ended the work, if one did."""
    return next((f"{result.op}: {result.fault}" for _, result in results if result.fault), None)


def _import_path() -> list[str]:
    """A worker imports what this process can, bugbook and the user's modules included."""
    return [str(Path(entry).absolute()) for entry in sys.path]


def environment(job: Job) -> dict[str, str]:
    """The variables for a job's worker, and for its suspects' scripts."""
    env = {
        "PYTHONPATH": os.pathsep.join(_import_path()),
        "OMP_NUM_THREADS": "1",
        "PYTHONOPTIMIZE": "",
        "LIBC_FATAL_STDERR_": "1",
    }
    if all(DETECTORS[task.detector].large for task in job.tasks):
        env["THP_MEM_ALLOC_ENABLE"] = "1"  # or page faults take most of its time
    # A fault then shows in the call that caused it. Without a real GPU in the job, hide them all.
    env |= {"CUDA_LAUNCH_BLOCKING": "1"} if job.on_real_gpu else {"CUDA_VISIBLE_DEVICES": ""}
    return env | dict(job.env)
