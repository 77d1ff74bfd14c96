"""Run one operator's cases, inside a process that may die of any of them."""

import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import torch

from bugbook import drygpu
from bugbook.catalog.records import Symptom
from bugbook.hunt.cases import DRY, errors
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun, Case, DoesNotApply, ExampleFails, Refused, Wrong
from bugbook.hunt.cases.literals import NoSource
from bugbook.hunt.cases.whereabouts import whereabouts
from bugbook.hunt.detectors import DETECTORS
from bugbook.hunt.findings.records import Finding, Kind
from bugbook.hunt.subjects import Subject
from bugbook.hunt.sweep.messages import (
    CaseBegan,
    CaseEnded,
    Ending,
    ForkMessage,
    Status,
    Suspect,
    Unloadable,
    could_not_run,
)
from bugbook.hunt.sweep.plan import Job, Task
from bugbook.verdict.obstacles import broken_gpu
from bugbook.verdict.outcome import Evidence

_CASES_PER_EXAMPLE = 400
_ON_DRY_GPUS = "To run this with no GPU: `bugbook dry --gpus 2 -- python SCRIPT`."


@dataclass(frozen=True)
class Death:
    """How an earlier process ended, in the case with this number."""

    case: int
    symptom: Symptom | None  # None when the death says nothing against the operator
    words: str
    given_up: Mapping[int, str]  # the tasks not to go on with, and why
    twice: bool = False  # it died again while the case was being ranked


def probe(subject: Subject, job: Job, death: Death | None) -> Iterator[ForkMessage]:
    """Announce each case, then say how it ended. After a death, go on from that case."""
    warnings.simplefilter("ignore")
    try:
        calls = _load(subject, job)
    except Exception as error:
        reason = str(error) if isinstance(error, CannotRun) else errors.headline(error)
        yield Unloadable(_gpu_trouble(str(error)) or reason)
        return
    given_up = death.given_up if death else {}
    for number, (index, case) in enumerate(_cases(subject, calls, job)):
        task = job.tasks[index]
        if death and (number < death.case or (number == death.case and not death.symptom)):
            continue
        yield CaseBegan(number, index)
        if isinstance(case, Ending):
            ending = case
        elif death and number == death.case:
            ending = _after_death(subject, task, case, death)
        elif obstacle := task.obstacle or given_up.get(index):
            ending = could_not_run(obstacle)
        elif job.gradient_obstacle and case.call.backward:
            ending = could_not_run(job.gradient_obstacle)
        else:
            ending = _run(subject, task, case)
        yield CaseEnded(index, ending)


def _load(subject: Subject, job: Job) -> Sequence[Call]:
    if job.gpu in (None, "cuda:0") or all(task.obstacle for task in job.tasks):
        return subject.calls()
    # Some operators allocate or launch on the current GPU, here and in their repros.
    torch.cuda.set_device(job.gpu)
    first = f'torch.cuda.set_device("{job.gpu}")'
    return [replace(call, definitions=f"{first}\n\n{call.definitions}") for call in subject.calls()]


def _cases(
    subject: Subject, calls: Sequence[Call], job: Job
) -> Iterator[tuple[int, Case | Ending]]:
    for index, task in enumerate(job.tasks):
        if reason := subject.excluded.get(task.detector):
            yield index, Ending(Status.EXCLUDED, reason)
            continue
        detector = DETECTORS[task.detector]
        examples = detector.examples or len(calls)
        for call in calls:
            try:
                cases = detector.cases(call, task.place, job.large_bytes)
                yield from ((index, case) for case in islice(cases, _CASES_PER_EXAMPLE))
                if next(cases, None):
                    yield index, could_not_run(f"only {_CASES_PER_EXAMPLE} cases are tried")
                if not (examples := examples - 1):
                    break
            except DoesNotApply as reason:
                yield index, Ending(Status.DOES_NOT_APPLY, str(reason))
            except CannotRun as reason:
                yield index, could_not_run(str(reason))
            except Exception as error:
                yield index, _own_error(error)


def _own_error(error: BaseException) -> Ending:
    frames = traceback.extract_tb(error.__traceback__)
    last = next(
        f for f in reversed(frames) if Path(__file__).parents[1] in Path(f.filename).parents
    )
    where = f"{Path(last.filename).name}:{last.lineno}"
    return Ending(Status.BUGBOOK_ERROR, f"bugbook failed at {where}: {errors.headline(error)}")


def _run(subject: Subject, task: Task, case: Case) -> Ending:
    if task.place == DRY:
        whereabouts.unknown_reads = drygpu.unknown_reads()
        whereabouts.unsupported_calls = drygpu.unsupported_calls()
    try:
        case.probe()
    except DoesNotApply as reason:
        return Ending(Status.DOES_NOT_APPLY, str(reason))
    except Refused:
        return Ending(Status.REFUSED)
    except (Exception, SystemExit) as error:
        if task.on_real_gpu and errors.is_device_fault(error):
            words = errors.headline(error)
            if broken := _gpu_trouble(str(error)):
                return could_not_run(broken, fault=words)
            ending = _crash(subject, task, case, Symptom.EXCEPTION, words, valid=True)
            ending.fault = words
            return ending
        if doubt := _doubt(task, str(error)):
            return could_not_run(doubt)
        if isinstance(error, ExampleFails) and error.misplaced and subject.movable is not None:
            return _stays_on_the_cpu(subject, task, error)
        if isinstance(error, ExampleFails):
            return could_not_run(str(error), example_error=error.error)
        if isinstance(error, CannotRun):
            return could_not_run(str(error))
        return _judge(subject, task, case, error)
    return Ending(Status.HELD)


def _stays_on_the_cpu(subject: Subject, task: Task, error: ExampleFails) -> Ending:
    if not subject.movable:
        return could_not_run(
            "it holds tensors that cannot be moved to a GPU. Check the module itself, "
            "or pass the tensors as arguments"
        )
    cause, detail = "it works on the CPU but not on a GPU", f"fails with {error.error}"
    case, kind = Case(error.call, lambda: None), Kind.ERROR_ON_VALID
    script = error.call.bare_script()
    return _failed(subject, task, case, kind, Symptom.EXCEPTION, cause, detail, script)


def _gpu_trouble(message: str) -> str | None:
    reason = broken_gpu(message)
    return reason and reason.words()


def _doubt(task: Task, message: str) -> str | None:
    """Why the GPU, and not the operator, may be to blame for how the case ended."""
    if task.place != DRY:
        return _gpu_trouble(message)
    if drygpu.unsupported_calls() > whereabouts.unsupported_calls or drygpu.is_unsupported(message):
        return "it needs something that dry GPUs lack, such as cuBLAS"
    if drygpu.unknown_reads() > whereabouts.unknown_reads:
        return "it reads values that no kernel computed on a dry GPU"
    return None


def _judge(subject: Subject, task: Task, case: Case, error: BaseException) -> Ending:
    if isinstance(error, Wrong):
        kind = error.kind
        symptom = Symptom.EXCEPTION if kind == Kind.ERROR_ON_VALID else Symptom.ASSERTION
        return _failed(subject, task, case, kind, symptom, error.cause, error.detail, error.script)
    if errors.is_out_of_memory(error):
        return could_not_run("there is too little memory")
    if not errors.is_operators(error):
        return _own_error(error)
    if not errors.is_internal(error):
        return Ending(Status.REFUSED)
    symptom = Symptom.ASSERTION if isinstance(error, AssertionError) else Symptom.EXCEPTION
    return _crash(subject, task, case, symptom, errors.headline(error), case.valid())


def _after_death(subject: Subject, task: Task, case: Case, death: Death) -> Ending:
    assert death.symptom
    if doubt := _doubt(task, death.words):
        return could_not_run(doubt)
    valid = not death.twice and case.valid()
    return _crash(subject, task, case, death.symptom, death.words, valid)


def _crash(
    subject: Subject, task: Task, case: Case, symptom: Symptom, words: str, valid: bool
) -> Ending:
    kind = Kind.CRASH_ON_VALID if valid else Kind.CRASH_ON_INVALID
    script = (case.crash_script or case.call.bare_script)()
    detail = words if symptom == Symptom.TIMEOUT else f"fails with {words}"
    return _failed(subject, task, case, kind, symptom, errors.cause_of(words), detail, script)


def _failed(
    subject: Subject,
    task: Task,
    case: Case,
    kind: Kind,
    symptom: Symptom,
    cause: str,
    detail: str,
    script: str,
) -> Ending:
    evidence = Evidence.DRY_GPU if task.place == DRY else Evidence.REAL
    how_to_run = _ON_DRY_GPUS if task.place == DRY else ""
    if notes := f"{how_to_run} {case.call.note}".strip():
        script = f"# {notes}\n{script}"
    call = "the call"
    with suppress(NoSource):
        call = case.call.describe(subject.name)
    finding = Finding(
        subject.name,
        task.detector,
        f"{call} {detail}",
        evidence,
        script,
        kind,
        cause,
        str(torch.__version__),
    )
    return Ending(Status.FAILED, cause, Suspect(finding, symptom))
