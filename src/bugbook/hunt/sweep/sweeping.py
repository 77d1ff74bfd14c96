"""Run the detectors over many operators, and confirm what they suspect."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from tqdm import tqdm

from bugbook.catalog.records import Symptom
from bugbook.core.errors import UsageError
from bugbook.hunt.cases.errors import is_device_fault
from bugbook.hunt.detectors import DETECTORS
from bugbook.hunt.findings.records import Finding
from bugbook.hunt.findings.report import Findings
from bugbook.hunt.sweep import plan
from bugbook.hunt.sweep.journal import Journal
from bugbook.hunt.sweep.launching import Message, Retrial, retry, run_worker
from bugbook.hunt.sweep.plan import Job
from bugbook.hunt.sweep.tally import coverage_of, suspect_key
from bugbook.process.jobs import run_jobs
from bugbook.verdict.obstacles import BROKEN_GPU
from bugbook.verdict.outcome import Verdict

_OPERATORS_PER_WORKER = 20  # fewer are not worth another import of OpInfo
_SHARDS_ON_A_CLUSTER = 16
_SCRIPTS_PER_IMPORT = 25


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
    """With a `folder`, an interrupted hunt resumes from the journal that it left there."""
    if job.on_real_gpu:
        if scheduler:
            raise UsageError("a real GPU is hunted from one process, so not with --scheduler.")
        workers = 1
    journal = Journal(folder, job)
    if journal.results and progress:
        print(f"Resuming after {len(journal.results)} operators.", file=sys.stderr)
    version, stopped = _probe_all(job, journal, workers, scheduler, progress)
    retrials = retrials_of(job, journal.results.values())
    stopped = stopped or confirm(retrials, journal, workers, scheduler, progress)
    count = len(journal.results)
    title = f"{count} operator{'s' * (count != 1)}"
    detectors = [task.detector for task in job.tasks]
    report = assemble(title, version, detectors, journal, retrials, stopped)
    if not stopped:
        journal.discard()
    return report


def _probe_all(
    job: Job, journal: Journal, workers: int, scheduler: str | None, progress: bool
) -> tuple[str, str | None]:
    """Returns torch's version, and the device fault that ended the work if one did."""
    shards = _SHARDS_ON_A_CLUSTER if scheduler else workers
    if named := len(job.ops or job.operators):
        shards = min(shards, -(-named // _OPERATORS_PER_WORKER))
    done = frozenset(journal.results)
    jobs = [replace(job, shard=(n, shards), done=done) for n in range(shards)]
    versions: set[str] = set()
    faults: list[str] = []
    with _bar(progress, desc="Probing", unit="op", initial=len(done)) as bar:

        def listen(message: Message) -> None:
            if "total" in message:
                versions.add(message["torch"])
                bar.total = message["total"]
                return
            journal.add(message)
            bar.update()
            if message["fault"]:
                faults.append(f"{message['op']}: {message['fault']}")

        # A cluster's workers cannot call back, so their results come a shard at a time.
        work = run_worker if scheduler else partial(run_worker, listen=listen)
        with closing(run_jobs(work, jobs, workers=workers, scheduler=scheduler)) as finished:
            for _, messages in finished:
                for message in messages if scheduler else ():
                    listen(message)
    return ", ".join(sorted(versions)), next(iter(faults), None)


def _bar(shown: bool, **settings: Any) -> "tqdm[Any]":
    return tqdm(disable=not shown, mininterval=0.1 if sys.stderr.isatty() else 10, **settings)


def retrials_of(job: Job, results: Iterable[Mapping[str, Any]]) -> dict[str, Retrial]:
    retrials: dict[str, Retrial] = {}
    for result in sorted(results, key=lambda result: result["op"]):
        for suspect in result["suspects"]:
            finding = msgspec.convert(suspect["finding"], Finding)
            retrial = Retrial(finding, Symptom(suspect["symptom"]), job)
            retrials.setdefault(suspect_key(suspect), retrial)
    return retrials


def confirm(
    retrials: Mapping[str, Retrial],
    journal: Journal,
    workers: int,
    scheduler: str | None = None,
    progress: bool = False,
) -> str | None:
    """Returns the device fault that ended the work, if one did."""
    keys = {
        retrial: key
        for key, retrial in retrials.items()
        # What has taken a GPU down once is never sent to it again.
        if key not in journal.confirmed and not is_device_fault(retrial.finding.detail)
    }
    on_gpu = any(retrial.job.on_real_gpu for retrial in keys)
    groups = _groups(keys)
    batches = [[group] for group in groups] if on_gpu else [groups]
    with _bar(progress and bool(keys), desc="Confirming", unit="script", total=len(keys)) as bar:
        for batch in filter(None, batches):
            with closing(run_jobs(retry, batch, workers=workers, scheduler=scheduler)) as finished:
                for retrial, outcome in (p for done in finished for p in zip(*done, strict=True)):
                    failed = outcome.verdict == Verdict.REPRODUCED
                    # A resumed hunt tries again where the GPU was at fault.
                    if outcome.reason not in BROKEN_GPU.values():
                        journal.add({"suspect": keys[retrial], "confirmed": failed})
                    bar.update()
                    hung = outcome.symptom == Symptom.TIMEOUT
                    if on_gpu and (hung or is_device_fault(outcome.message)):
                        return f"{retrial.finding.op}: {outcome.detail}"
    return None


def _groups(retrials: Iterable[Retrial]) -> list[list[Retrial]]:
    """Importing torch takes far longer than a script, so those that may share an import do."""
    alike: dict[object, list[Retrial]] = {}
    for retrial in retrials:
        alike.setdefault(retrial.job if retrial.may_share_import else retrial, []).append(retrial)
    step = _SCRIPTS_PER_IMPORT
    return [its[n : n + step] for its in alike.values() for n in range(0, len(its), step)]


def assemble(
    title: str,
    version: str,
    detectors: Sequence[str],
    journal: Journal,
    retrials: Mapping[str, Retrial],
    stopped: str | None,
) -> Findings:
    return Findings(
        (retrial.finding for key, retrial in retrials.items() if journal.confirmed.get(key)),
        title=title,
        torch=version,
        coverage={name: coverage_of(name, journal.results.values()) for name in detectors},
        unconfirmed=(r.finding for key, r in retrials.items() if not journal.confirmed.get(key)),
        stopped=stopped,
    )
