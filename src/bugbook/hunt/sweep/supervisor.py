"""Probe operators in forks of this process, so that a crash or a hang costs one case."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from bugbook.catalog.records import Symptom
from bugbook.hunt.cases import errors
from bugbook.hunt.cases.whereabouts import whereabouts
from bugbook.hunt.subjects import Subject
from bugbook.hunt.sweep.plan import Job
from bugbook.hunt.sweep.probing import Death, probe
from bugbook.hunt.sweep.tally import Tally
from bugbook.process.supervisor import Limits
from bugbook.verdict.fork import Fork, Message
from bugbook.verdict.obstacles import broken_gpu
from bugbook.verdict.outcome import Outcome

_LOADING_SECONDS = 120
# After this many in one operator, its remaining cases for that detector are not tried.
_PATIENCE = {Symptom.TIMEOUT: 2, Symptom.SIGNAL: 25}


def supervise(subjects: Sequence[Subject], job: Job) -> Iterator[Message]:
    """One result for each subject, in order. The result of a device fault is the last."""
    waiting = list(subjects)
    progress = _Progress(job)
    while waiting:
        # A fork for each operator keeps one's damage from the next, but a GPU is slow to start.
        batch = waiting[:] if job.on_real_gpu else waiting[:1]
        with closing(Fork(partial(_probe_each, batch, job, progress.death))) as fork:
            for message in fork.messages(progress.limits):
                if not progress.note(message):
                    continue
                subject = waiting.pop(0)
                yield progress.tally.result(subject.label)
                if progress.tally.fault:
                    return
                progress.restart()


class _Progress:
    """How far one operator has come, over all the forks that it takes."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.restart()

    def restart(self) -> None:
        self.tally = Tally(self._job.tasks)
        self.death: Death | None = None
        self._running: tuple[int, int] | None = None  # the case and its task
        self._ended: tuple[int, int] | None = None  # the last that this fork finished
        self._deaths = Counter[tuple[int, Symptom]]()

    def limits(self) -> Limits:
        if self._running is None:  # a large case's memory may not have been given back yet
            each = [self._job.limits(task.detector).memory_bytes for task in self._job.tasks]
            return Limits(_LOADING_SECONDS, max(each, default=self._job.memory_bytes))
        return self._job.limits(self._job.tasks[self._running[1]].detector)

    def note(self, message: Message | Outcome) -> bool:
        """Returns whether the operator is finished."""
        if isinstance(message, Outcome):
            return self._note_death(message)
        if "begin" in message:
            self._running = message["begin"], message["task"]
        elif "status" in message:
            self._ended, self._running = self._running, None
            self.tally.add(message)
        elif "unloadable" in message:
            self.tally.could_not_load(message["unloadable"])
        return "finished" in message or bool(self.tally.fault)

    def _note_death(self, death: Outcome) -> bool:
        words, hung = _words_for(death), death.symptom is Symptom.TIMEOUT
        # A stray write may show only later, when its memory is freed.
        blamed = self._running or (self._ended if death.symptom is Symptom.SIGNAL else None)
        self._running = self._ended = None
        if blamed is None:
            self.tally.could_not_load(f"its examples could not be prepared: {words}")
            return True
        case, task = blamed
        symptom = Symptom.TIMEOUT if hung else Symptom.SIGNAL
        screening, whereabouts.screening = whereabouts.screening, False
        on_gpu = self._job.tasks[task].on_real_gpu and not screening
        if on_gpu and (hung or errors.is_device_fault(words)):
            broken = broken_gpu(words)
            ending = {"status": "could-not-run", "reason": broken.words()} if broken else {}
            self.tally.add({"task": task, "status": "failed", "fault": words, **ending})
            return True
        given_up = dict(self.death.given_up) if self.death else {}
        self._deaths[task, symptom] += 1
        if self._deaths[task, symptom] >= _PATIENCE[symptom]:
            given_up[task] = f"not tried after {_PATIENCE[symptom]} cases had hung or crashed"
        earlier = self.death if self.death and self.death.case == case else None
        if screening:
            self.tally.add({"task": task, "status": "refused"})
            self.death = Death(case, None, words, given_up)
        elif death.symptom is None or (earlier and earlier.twice):
            self.tally.add({"task": task, "status": "could-not-run", "reason": words})
            self.death = Death(case, None, words, given_up)
        elif earlier:
            self.death = replace(earlier, twice=True)
        else:
            self.death = Death(case, symptom, words, given_up)
        return False


def _probe_each(subjects: Sequence[Subject], job: Job, death: Death | None) -> Iterator[Message]:
    for subject in subjects:
        for message in probe(subject, job, death):
            yield message
            if message.get("fault"):
                return
        yield {"finished": True}
        death = None


def _words_for(death: Outcome) -> str:
    """Only an abort or a GPU says why. Other last words would make one cause look like many."""
    if death.symptom is Symptom.TIMEOUT:
        return f"does not end in {death.about}"
    if death.reason:
        return death.headline
    lines = death.stderr.splitlines()
    of_gpu = (line for line in lines if errors.is_device_fault(line) or broken_gpu(line))
    said = next(of_gpu, death.message if death.error == "SIGABRT" else "")
    return replace(death, message=said.strip()[:200]).failure
