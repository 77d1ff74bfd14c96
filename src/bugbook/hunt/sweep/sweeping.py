"""The entry to `hunt` and `check`: probe operators, confirm the suspects, and report."""

import sys
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from bugbook.core.errors import UsageError
from bugbook.hunt.detectors import DETECTORS
from bugbook.hunt.findings.results import Findings
from bugbook.hunt.sweep import plan
from bugbook.hunt.sweep.confirming import confirm
from bugbook.hunt.sweep.coverage import coverage_of
from bugbook.hunt.sweep.journal import Journal
from bugbook.hunt.sweep.messages import OperatorResult, Started, Suspect
from bugbook.hunt.sweep.plan import Job
from bugbook.hunt.sweep.workers import Results, Workers, first_fault, run_worker
from bugbook.process.jobs import run_jobs

_OPERATORS_PER_WORKER = 20  # fewer are not worth another import of OpInfo
_SHARDS_ON_A_CLUSTER = 16


def find(probe: Callable[[], Results], detectors: Iterable[str], workers: Workers) -> Findings:
    """Report what `probe` suspects and a fresh process confirms, and what the detectors covered."""
    results = sorted(probe(), key=lambda pair: pair[1].op)
    suspects: dict[str, tuple[Job, Suspect]] = {}
    for job, result in results:
        for key, suspect in result.suspects.items():
            suspects.setdefault(key, (job, suspect))
    stopped = first_fault(results) or confirm(list(suspects.values()), workers)
    by_operator = [result for _, result in results]
    count = len({result.op for result in by_operator})
    return Findings(
        (suspect.finding for _, suspect in suspects.values() if suspect.confirmed),
        title="1 operator" if count == 1 else f"{count} operators",
        torch=", ".join(sorted({result.torch for result in by_operator})),
        coverage={name: coverage_of(name, by_operator) for name in detectors},
        unconfirmed=(suspect.finding for _, suspect in suspects.values() if not suspect.confirmed),
        stopped=stopped,
    )


def sweep(
    detector: str, ops: str | Iterable[str], *, device: str = "cpu", most_bytes: int = 2**30
) -> Findings:
    """Run one detector on a few of torch's operators, modules or optimizers, given by name.

    A detector that needs a GPU gets dry ones, unless `device` names a real one.
    `most_bytes` is the budget of large-index.
    """
    (detector,) = plan.choose_detectors([detector])
    names = (ops,) if isinstance(ops, str) else tuple(ops)
    if not names:
        raise UsageError("name at least one operator; `bugbook hunt` sweeps them all.")
    dry_gpus = DETECTORS[detector].gpus
    tasks = plan.tasks_for([detector], plan.parse_device(device), dry_gpus)
    job = Job(tasks, names, dry_gpus=dry_gpus, large_bytes=min(most_bytes, plan.large_budget()))
    return hunt(job, workers=plan.default_workers([detector]))


def hunt(
    job: Job,
    *,
    workers: int,
    scheduler: str | None = None,
    folder: Path | None = None,
    progress: bool = False,
) -> Findings:
    """Run a job over its operators. An interrupted one resumes from its journal in `folder`."""
    if job.on_real_gpu:
        if scheduler:
            raise UsageError("a real GPU is hunted from one process, so not with --scheduler.")
        workers = 1
    journal = Journal.of(job, folder) if folder else Journal()
    if journal.results and progress:
        print(f"Resuming after {len(journal.results)} operators.", file=sys.stderr)
    where = Workers(workers, scheduler, journal, progress)
    findings = find(partial(_probe_shards, job, where), [t.detector for t in job.tasks], where)
    if not findings.stopped:
        journal.discard()
    return findings


def _probe_shards(job: Job, workers: Workers) -> Results:
    journal, scheduler = workers.journal, workers.scheduler
    shards = _SHARDS_ON_A_CLUSTER if scheduler else workers.count
    if named := len(job.ops or job.operators):
        shards = min(shards, -(-named // _OPERATORS_PER_WORKER))
    done = frozenset(journal.results)
    for result in journal.results.values():
        result.fault = None  # it stopped the earlier run, and its operator is not tried again
    jobs = [replace(job, shard=(n, shards), done=done) for n in range(shards)]
    with workers.bar(desc="Probing", unit="op", initial=len(done)) as bar:

        def listen(message: Started | OperatorResult) -> None:
            if isinstance(message, Started):
                bar.total = message.total
            else:
                journal.add(message)
                bar.update()

        # A cluster's workers cannot call back, so their results come a shard at a time.
        work = run_worker if scheduler else partial(run_worker, listen=listen)
        with closing(run_jobs(work, jobs, workers=workers.count, scheduler=scheduler)) as ended:
            for _, results in ended:
                for result in results if scheduler else ():
                    listen(result)
    return [(job, result) for result in journal.results.values()]
