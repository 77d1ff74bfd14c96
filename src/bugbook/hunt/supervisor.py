"""Probe operators in forks of this process, so that a crash or a hang costs one case."""

import faulthandler
import json
import os
import resource
import selectors
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import NoReturn

import psutil
import torch

from bugbook.hunt import errors
from bugbook.hunt.plan import Job
from bugbook.hunt.probing import Death, Message, Subject, probe
from bugbook.hunt.tally import Tally
from bugbook.hunt.whereabouts import whereabouts
from bugbook.isolate.gpu_trouble import broken_gpu
from bugbook.isolate.process import Limits
from bugbook.isolate.verdict import describe_exit
from bugbook.model import Symptom

_LOADING_SECONDS = 120
_POLL_SECONDS = 0.05
# After this many in one operator, its remaining cases for that detector are not tried.
_PATIENCE = {Symptom.TIMEOUT: 2, Symptom.SIGNAL: 25}


def supervise(subjects: Sequence[Subject], job: Job) -> Iterator[Message]:
    """One result for each subject, in order. The result of a device fault is the last."""
    waiting = list(subjects)
    progress = _Progress(job)
    while waiting:
        # A fork for each operator keeps one's damage from the next, but a GPU is slow to start.
        batch = waiting[:] if job.on_real_gpu else waiting[:1]
        with closing(_Fork(batch, job, progress.death)) as fork:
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
        self._deaths = Counter[tuple[int, Symptom]]()

    def limits(self) -> Limits:
        if self._running is None:
            return Limits(_LOADING_SECONDS, self._job.memory_bytes)
        return self._job.limits(self._job.tasks[self._running[1]].detector)

    def note(self, message: Message) -> bool:
        """Returns whether the operator is finished."""
        if "begin" in message:
            self._running = message["begin"], message["task"]
        elif "status" in message:
            self._running = None
            self.tally.add(message)
        elif "unloadable" in message:
            self.tally.could_not_load(message["unloadable"])
        elif "died" in message:
            return self._note_death(message["died"], message["words"])
        return "finished" in message or bool(self.tally.fault)

    def _note_death(self, how: str, words: str) -> bool:
        if self._running is None:
            self.tally.could_not_load(f"its examples could not be prepared: {words}")
            return True
        (case, task), self._running = self._running, None
        symptom = Symptom.TIMEOUT if how == "time" else Symptom.SIGNAL
        screening, whereabouts.screening = whereabouts.screening, False
        on_gpu = self._job.tasks[task].on_real_gpu and not screening
        if on_gpu and (how == "time" or errors.is_device_fault(words)):
            broken = broken_gpu(words)
            ending = {"status": "could-not-run", "reason": broken} if broken else {}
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
        elif how == "memory" or (earlier and earlier.twice):
            self.tally.add({"task": task, "status": "could-not-run", "reason": words})
            self.death = Death(case, None, words, given_up)
        elif earlier:
            self.death = replace(earlier, twice=True)
        else:
            self.death = Death(case, symptom, words, given_up)
        return False


class _Fork:
    def __init__(self, subjects: Sequence[Subject], job: Job, death: Death | None) -> None:
        (self._results, results), (self._stderr, stderr) = os.pipe(), os.pipe()
        self._resident = _own_memory(os.getpid())
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._pid = os.fork()
        if self._pid == 0:
            os.close(self._results)  # so that a write fails, and the fork ends, if we are gone
            _serve(subjects, job, death, results, stderr)
        os.close(results)
        os.close(stderr)
        self._status: int | None = None
        self._last_words = b""

    def messages(self, limits: Callable[[], Limits]) -> Iterator[Message]:
        """What the fork says, and then how it died if it did."""
        unread, heard, weighed = b"", time.monotonic(), time.monotonic()
        with selectors.DefaultSelector() as selector:
            for pipe in (self._results, self._stderr):
                selector.register(pipe, selectors.EVENT_READ)
            while True:
                ended = self._poll()
                ready = [key.fd for key, _ in selector.select(0 if ended else _POLL_SECONDS)]
                for pipe in ready:
                    if not (chunk := os.read(pipe, 1 << 16)):
                        selector.unregister(pipe)
                    elif pipe == self._stderr:
                        self._last_words = (self._last_words + chunk)[-2000:]
                    else:
                        *lines, unread = (unread + chunk).split(b"\n")
                        for message in map(json.loads, lines):
                            if "goodbye" in message:
                                return
                            yield message
                        heard = time.monotonic()
                now = time.monotonic()
                if ended and self._results not in ready:
                    yield self._obituary()
                    return
                if now - heard > limits().seconds:
                    yield {"died": "time", "words": f"does not end in {limits().seconds:g} s"}
                    return
                if now - weighed > _POLL_SECONDS:
                    weighed = now
                    if self._growth() > limits().memory_bytes:
                        yield {"died": "memory", "words": limits().describe("memory")}
                        return

    def _poll(self) -> bool:
        if self._status is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status is not None

    def _growth(self) -> int:
        with suppress(psutil.Error):
            return _own_memory(self._pid) - self._resident
        return 0

    def _obituary(self) -> Message:
        assert self._status is not None
        if self._status == -signal.SIGKILL:
            return {"died": "memory", "words": "killed from outside, most often for lack of memory"}
        words = describe_exit(self._status)
        said = self._last_words.decode(errors="replace").strip()
        lines = said.splitlines()
        of_gpu = [line for line in lines if errors.is_device_fault(line) or broken_gpu(line)]
        if of_gpu or (said and self._status == -signal.SIGABRT):
            words += f": {(of_gpu or lines[-1:])[0].strip()[:200]}"
        return {"died": "signal", "words": words}

    def close(self) -> None:
        if self._status is None:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        os.close(self._results)
        os.close(self._stderr)


def _own_memory(pid: int) -> int:
    """Without the pages of libraries, which a fork counts only once it has touched them."""
    memory = psutil.Process(pid).memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def _serve(
    subjects: Sequence[Subject], job: Job, death: Death | None, results: int, stderr: int
) -> NoReturn:
    try:
        # This may be a fork of a notebook's kernel or of pytest, so use none of their streams.
        nowhere = os.open(os.devnull, os.O_RDWR)
        for source, target in ((nowhere, 0), (nowhere, 1), (stderr, 2)):
            os.dup2(source, target)
        sys.stdin, sys.stdout, sys.stderr = open(0), open(1, "w"), open(2, "w", 1)  # noqa: SIM115
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        torch.set_num_threads(1)  # the parent's threads do not exist here
        torch.set_grad_enabled(True)

        def send(message: Message) -> None:
            os.write(results, json.dumps(message).encode() + b"\n")

        for subject in subjects:
            for message in probe(subject, job, death):
                send(message)
                if message.get("fault"):
                    os._exit(0)  # at once, with no further word to the GPU
            send({"finished": True})
            death = None
        send({"goodbye": True})
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
