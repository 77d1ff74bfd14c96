"""Probe operators in forks of this process, so that a crash or a hang costs one case."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import msgspec
import torch

from bugbook.catalog.records import Symptom
from bugbook.hunt.cases import errors
from bugbook.hunt.cases.whereabouts import whereabouts
from bugbook.hunt.subjects import Subject
from bugbook.hunt.sweep.forks import death_of, torch_fork
from bugbook.hunt.sweep.messages import (
    CaseBegan,
    CaseEnded,
    Ending,
    ForkMessage,
    OperatorDone,
    OperatorResult,
    Status,
    Unloadable,
    could_not_run,
)
from bugbook.hunt.sweep.plan import OUTPUT_BYTES, Job
from bugbook.hunt.sweep.probing import Death, probe
from bugbook.process.limits import Limits
from bugbook.process.supervisor import Message
from bugbook.verdict.obstacles import broken_gpu
from bugbook.verdict.outcome import Outcome

_LOADING_SECONDS = 120
# After this many in one operator, its remaining cases for that detector are not tried.
_PATIENCE = {Symptom.TIMEOUT: 2, Symptom.SIGNAL: 25}


def probe_in_forks(subjects: Sequence[Subject], job: Job) -> Iterator[OperatorResult]:
    """Yield one result for each subject, in order. The result of a device fault is the last."""
    waiting = [_Progress(subject, job) for subject in subjects]
    while waiting:
        # A fork for each operator keeps one's damage from the next, but a GPU is slow to start.
        batch = waiting if job.on_real_gpu else waiting[:1]
        for result in _in_one_fork(batch[:], job):
            del waiting[0]
            yield result
            if result.fault:
                return


def _in_one_fork(batch: list["_Progress"], job: Job) -> Iterator[OperatorResult]:
    """Yield the results of the operators that one fork finishes before it ends or dies."""
    with torch_fork(partial(_probe_each, batch, job)) as fork:
        fork.set_limits(batch[0].limits())
        for message in fork.messages():
            if batch[0].note(msgspec.convert(message, ForkMessage)):
                yield batch.pop(0).result
            if not batch:
                return
            fork.set_limits(batch[0].limits())
        if batch[0].note_death(death_of(fork.finish(), batch[0].limits())):
            yield batch[0].result


class _Progress:
    """How far one operator has come, over all the forks that it takes."""

    def __init__(self, subject: Subject, job: Job) -> None:
        self.subject, self._job = subject, job
        self.result = OperatorResult(subject.label, str(torch.__version__))
        self.death: Death | None = None
        self._running: tuple[int, int] | None = None  # the case and its task
        self._ended: tuple[int, int] | None = None  # the last that this fork finished
        self._deaths = Counter[tuple[int, Symptom]]()

    def limits(self) -> Limits:
        if self._running is None:  # a large case's memory may not have been given back yet
            each = [self._job.limits(task.detector).memory_bytes for task in self._job.tasks]
            return Limits(_LOADING_SECONDS, max(each, default=self._job.memory_bytes), OUTPUT_BYTES)
        return self._job.limits(self._job.tasks[self._running[1]].detector)

    def note(self, message: ForkMessage) -> bool:
        """Take in a message, and return whether the operator is finished."""
        match message:
            case CaseBegan(number, task):
                self._running = number, task
            case CaseEnded(task, ending):
                self._ended, self._running = self._running, None
                self._add(task, ending)
            case Unloadable(reason):
                self._could_not_load(reason)
        return isinstance(message, OperatorDone) or bool(self.result.fault)

    def _add(self, task: int, ending: Ending) -> None:
        self.result.add(self._job.tasks[task].detector, ending)

    def _could_not_load(self, reason: str) -> None:
        self.result.example_error = reason
        for task in self._job.tasks:
            self.result.add(task.detector, could_not_run(reason))

    def note_death(self, death: Outcome) -> bool:
        """Blame a case for the end of a fork, and return whether the operator is finished."""
        words, hung = _words_for(death), death.symptom is Symptom.TIMEOUT
        # A stray write may show only later, when its memory is freed.
        blamed = self._running or (self._ended if death.symptom is Symptom.SIGNAL else None)
        self._running = self._ended = None
        if blamed is None:
            self._could_not_load(f"its examples could not be prepared: {words}")
            return True
        case, task = blamed
        symptom = Symptom.TIMEOUT if hung else Symptom.SIGNAL
        screening, whereabouts.screening = whereabouts.screening, False
        on_gpu = self._job.tasks[task].on_real_gpu and not screening
        if on_gpu and (hung or errors.is_device_fault(words)):
            broken = broken_gpu(words)
            ending = could_not_run(broken.words()) if broken else Ending(Status.FAILED)
            ending.fault = words
            self._add(task, ending)
            return True
        given_up = dict(self.death.given_up) if self.death else {}
        self._deaths[task, symptom] += 1
        if self._deaths[task, symptom] >= _PATIENCE[symptom]:
            given_up[task] = f"not tried after {_PATIENCE[symptom]} cases had hung or crashed"
        earlier = self.death if self.death and self.death.case == case else None
        if screening:
            self._add(task, Ending(Status.REFUSED))
            self.death = Death(case, None, words, given_up)
        elif death.symptom is None or (earlier and earlier.twice):
            self._add(task, could_not_run(words))
            self.death = Death(case, None, words, given_up)
        elif earlier:
            self.death = replace(earlier, twice=True)
        else:
            self.death = Death(case, symptom, words, given_up)
        return False


def _probe_each(batch: Sequence[_Progress], job: Job) -> Iterator[Message]:
    """The fork's own work."""
    for progress in batch:
        for message in probe(progress.subject, job, progress.death):
            yield message.to_json()
            if isinstance(message, CaseEnded) and message.ending.fault:
                return
        yield OperatorDone().to_json()


def _words_for(death: Outcome) -> str:
    """Name a death. Only an abort's or a GPU's message is kept: others would split one cause."""
    if death.symptom is Symptom.TIMEOUT:
        return f"does not end in {death.about}"
    if death.reason:
        return death.headline
    lines = death.stderr.splitlines()
    of_gpu = (line for line in lines if errors.is_device_fault(line) or broken_gpu(line))
    said = next(of_gpu, death.message if death.error == "SIGABRT" else "")
    return replace(death, message=said.strip()[:200]).failure
