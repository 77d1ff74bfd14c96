"""Run each suspect's script in a fresh process. Only one that fails again is a finding."""

from collections.abc import Iterable, Sequence
from contextlib import closing

from bugbook.catalog.records import Repro, Signature, Symptom
from bugbook.core.host import MIB
from bugbook.hunt.cases.errors import is_device_fault
from bugbook.hunt.findings.records import Kind
from bugbook.hunt.sweep.messages import Rerun, Suspect
from bugbook.hunt.sweep.plan import Job
from bugbook.hunt.sweep.workers import Workers, environment
from bugbook.process.jobs import run_jobs
from bugbook.verdict.obstacles import BROKEN_GPU
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.runner import Runner

_IMPORT_BYTES = 2048 * MIB  # what a process holds before a script's own work
_SCRIPTS_PER_IMPORT = 25
Group = tuple[Job, list[Suspect]]  # suspects of one job, whose scripts share an import of torch


def confirm(suspects: Sequence[tuple[Job, Suspect]], workers: Workers) -> str | None:
    """Set each suspect's `confirmed`. Return the device fault that ended the work, if one did."""
    left = [
        (job, suspect)
        for job, suspect in suspects
        # What has taken a GPU down once is never sent to it again.
        if suspect.confirmed is None and not is_device_fault(suspect.finding.detail)
    ]
    on_gpu, groups = any(job.on_real_gpu for job, _ in left), _groups(left)
    batches = [[group] for group in groups] if on_gpu else [groups]
    with workers.bar(shown=bool(left), desc="Confirming", unit="script", total=len(left)) as bar:
        for batch in filter(None, batches):
            ended = run_jobs(_rerun, batch, workers=workers.count, scheduler=workers.scheduler)
            with closing(ended):
                for (_, group), outcomes in ended:
                    for suspect, outcome in zip(group, outcomes, strict=True):
                        _note(suspect, outcome, workers)
                        bar.update()
                        hung = outcome.symptom == Symptom.TIMEOUT
                        if on_gpu and (hung or is_device_fault(outcome.message)):
                            return f"{suspect.finding.op}: {outcome.detail}"
    return None


def _note(suspect: Suspect, outcome: Outcome, workers: Workers) -> None:
    if outcome.reason not in BROKEN_GPU:  # or a resumed hunt tries again
        suspect.confirmed = outcome.verdict == Verdict.REPRODUCED
        workers.journal.add(Rerun(suspect.key, suspect.confirmed))


def _groups(suspects: Iterable[tuple[Job, Suspect]]) -> list[Group]:
    """Group those that may share an import of torch, which takes far longer than a script."""
    groups: list[Group] = []
    sharing: dict[Job, list[Suspect]] = {}
    for job, suspect in suspects:
        # A wrong value on the CPU does not depend on the heap's layout, as a crash may.
        on_cpu = suspect.finding.evidence == Evidence.REAL and not job.on_real_gpu
        if on_cpu and suspect.symptom not in (Symptom.SIGNAL, Symptom.TIMEOUT):
            sharing.setdefault(job, []).append(suspect)
        else:
            groups.append((job, [suspect]))
    step = _SCRIPTS_PER_IMPORT
    shared = [
        (j, its[n : n + step]) for j, its in sharing.items() for n in range(0, len(its), step)
    ]
    return shared + groups


def _rerun(group: Group) -> list[Outcome]:
    job, suspects = group
    memory = max(job.limits(suspect.finding.detector).memory_bytes for suspect in suspects)
    runner = Runner(
        dry_gpus=job.dry_gpus if suspects[0].finding.evidence == Evidence.DRY_GPU else 0,
        values=job.dry_values,
        memory_bytes=_IMPORT_BYTES + memory,
        env=environment(job),
    )
    repros = [_repro_of(suspect, job) for suspect in suspects]
    if len(repros) == 1:
        return [runner.run_once(repros[0])]
    with runner.sharing_import() as run:
        outcomes = [run(repro) for repro in repros]
    # A read of uninitialised memory may need the heap of a process of its own.
    return [
        runner.run_once(repro) if outcome.ran_to_its_end else outcome
        for repro, outcome in zip(repros, outcomes, strict=True)
    ]


def _repro_of(suspect: Suspect, job: Job) -> Repro:
    """Its script, which must fail in the same kind of way."""
    finding, limits = suspect.finding, job.limits(suspect.finding.detector)
    # Slowness must be beyond doubt to be called a hang, and no excuse for missing anything else.
    seconds = limits.seconds * (2 if suspect.symptom == Symptom.TIMEOUT else 12)
    internal = "(?i)INTERNAL ASSERT|report a bug|invalid configuration|SystemError"
    signature = {
        Symptom.EXCEPTION: Signature((Symptom.EXCEPTION,), internal),
        Symptom.SIGNAL: Signature((Symptom.SIGNAL, Symptom.EXCEPTION), r"^(SIG|exit status)"),
    }.get(suspect.symptom, Signature((suspect.symptom,)))
    if finding.kind == Kind.ERROR_ON_VALID:
        signature = Signature((Symptom.EXCEPTION, Symptom.ASSERTION))
    return Repro(finding.repro, signature, seconds)
