"""Run work in a fork of a process that has imported torch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import torch

from bugbook.catalog.records import Signature, Symptom
from bugbook.process.fork import Fork
from bugbook.process.limits import Finished, Limits
from bugbook.process.supervisor import Message
from bugbook.verdict.judge import judge_exit, judge_limit
from bugbook.verdict.outcome import Outcome


def torch_fork(work: Callable[[], Iterable[Message]]) -> Fork:
    def prepared() -> Iterable[Message]:
        torch.set_num_threads(1)  # the parent's threads do not exist here
        torch.set_grad_enabled(True)
        return work()

    return Fork(prepared)


def death_of(finished: Finished, limits: Limits) -> Outcome:
    """Judge a fork that ended before its work did."""
    if finished.exceeded:
        return judge_limit(finished.exceeded, limits, Signature((Symptom.TIMEOUT,)))
    stderr = finished.stderr[-2000:]
    return replace(judge_exit(finished.returncode, stderr, Signature()), stderr=stderr)


def error_in_a_fork(action: Callable[[], object]) -> str | None:
    """The message with which `action` fails in a fork of this process, if it does."""

    def attempt() -> Iterator[Message]:
        try:
            action()
        except Exception as error:
            yield {"kind": "error", "text": str(error).strip() or repr(error)}

    with torch_fork(attempt) as fork:
        fork.set_limits(limits := Limits())
        for message in fork.messages():
            return str(message["text"])
        return None if fork.exit else death_of(fork.finish(), limits).detail
