"""Start a worker, or run a suspect's script afresh. Both are jobs for `run_jobs`."""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bugbook import drygpu
from bugbook.catalog.records import Repro, Signature, Symptom
from bugbook.core.host import MIB
from bugbook.hunt.cases import DRY
from bugbook.hunt.detectors import DETECTORS
from bugbook.hunt.findings.records import Finding, Kind
from bugbook.hunt.sweep.plan import Job
from bugbook.hunt.sweep.pool import Message as Message
from bugbook.hunt.sweep.pool import worker_for
from bugbook.verdict.outcome import Evidence, Outcome
from bugbook.verdict.runner import Runner

_IMPORT_BYTES = 2048 * MIB  # what a process holds before a script's own work


def run_worker(job: Job, listen: Callable[[Message], None] = lambda message: None) -> list[Message]:
    """All that the worker said. `listen` hears each message as it comes."""
    # glibc does not mark the blocks that it hands out from its per-thread cache.
    env = _environment(job) | {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    if any(task.place == DRY and not task.obstacle for task in job.tasks):
        try:
            env |= (drygpu.environment if job.dry_values else drygpu.sweep_environment)(
                job.dry_gpus
            )
        except drygpu.Unavailable as reason:  # only on another machine of a cluster
            tasks = (replace(t, obstacle=str(reason)) if t.place == DRY else t for t in job.tasks)
            job = replace(job, tasks=tuple(tasks))
    with (
        tempfile.TemporaryDirectory(prefix="bugbook-") as scratch,
        worker_for(env, job.stays_warm) as worker,
    ):
        job_file = Path(scratch, "job.pickle")
        job_file.write_bytes(pickle.dumps(job))
        return worker.do(job_file, listen)


def _environment(job: Job) -> dict[str, str]:
    env = {
        # The worker imports what this process can, bugbook and the user's modules included.
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        "OMP_NUM_THREADS": "1",
        "PYTHONOPTIMIZE": "",
        "LIBC_FATAL_STDERR_": "1",
    }
    if all(DETECTORS[task.detector].large for task in job.tasks):
        env["THP_MEM_ALLOC_ENABLE"] = "1"  # or page faults take most of its time
    # A fault then shows in the call that caused it. Without a real GPU in the job, hide them all.
    env |= {"CUDA_LAUNCH_BLOCKING": "1"} if job.on_real_gpu else {"CUDA_VISIBLE_DEVICES": ""}
    return env | dict(job.env)


@dataclass(frozen=True)
class Retrial:
    finding: Finding
    symptom: Symptom
    job: Job  # in which it was seen

    @property
    def may_share_import(self) -> bool:
        """A wrong value on the CPU does not depend on the heap's layout, as a crash may."""
        on_cpu = self.finding.evidence == Evidence.REAL and not self.job.on_real_gpu
        return on_cpu and self.symptom not in (Symptom.SIGNAL, Symptom.TIMEOUT)


def retry(retrials: Sequence[Retrial]) -> list[Outcome]:
    """Run suspects' scripts afresh. One counts if it fails in the same kind of way.

    Several, which must be of one job, run in forks of a new process that has only imported torch.
    """
    job, evidence = retrials[0].job, retrials[0].finding.evidence
    runner = Runner(
        dry_gpus=job.dry_gpus * (evidence == Evidence.DRY_GPU),
        values=job.dry_values,
        memory_bytes=_IMPORT_BYTES
        + max(job.limits(r.finding.detector).memory_bytes for r in retrials),
        env=_environment(job),
    )
    repros = [_repro_of(retrial) for retrial in retrials]
    if len(repros) == 1:
        return [runner.run_once(repros[0])]
    with runner.sharing_import() as run:
        outcomes = [run(repro) for repro in repros]
    # A read of uninitialised memory may need the heap of a process of its own.
    return [
        runner.run_once(repro) if outcome.ran_to_its_end else outcome
        for repro, outcome in zip(repros, outcomes, strict=True)
    ]


def _repro_of(retrial: Retrial) -> Repro:
    finding, limits = retrial.finding, retrial.job.limits(retrial.finding.detector)
    # Slowness must be beyond doubt to be called a hang, and no excuse for missing anything else.
    seconds = limits.seconds * (2 if retrial.symptom == Symptom.TIMEOUT else 12)
    internal = "(?i)INTERNAL ASSERT|report a bug|invalid configuration|SystemError"
    signature = {
        Symptom.EXCEPTION: Signature((Symptom.EXCEPTION,), internal),
        Symptom.SIGNAL: Signature((Symptom.SIGNAL, Symptom.EXCEPTION), r"^(SIG|exit status)"),
    }.get(retrial.symptom, Signature((retrial.symptom,)))
    if finding.kind == Kind.ERROR_ON_VALID:
        signature = Signature((Symptom.EXCEPTION, Symptom.ASSERTION))
    return Repro(finding.repro, signature, seconds)
