"""Run a function in a fork of this process, for code that cannot be handed over as a script."""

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
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, NoReturn
from unittest import mock

import psutil
import torch

from bugbook.catalog.records import Signature, Symptom
from bugbook.process.supervisor import Limits
from bugbook.verdict.judge import judge_exit, judge_limit
from bugbook.verdict.outcome import Outcome

Message = dict[str, Any]

_POLL_SECONDS = 0.05


@contextmanager
def driver_untouched() -> Iterator[None]:
    """For imports that look for GPUs. Once CUDA's driver has started, no fork can use it."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch("torch.cuda.is_available", return_value=False))
        if "numba" not in sys.modules:  # torch's test helpers would ask it for a GPU
            sys.modules["numba"] = None  # type: ignore[assignment]
            stack.callback(sys.modules.pop, "numba")
        yield


def error_in_a_fork(action: Callable[[], object]) -> str | None:
    """The message with which `action` fails in a fork of this process, if it does."""

    def attempt() -> Iterator[Message]:
        try:
            action()
        except Exception as error:
            yield {"error": str(error).strip() or repr(error)}

    limits = Limits()
    with closing(Fork(attempt)) as fork:
        ending = next(fork.messages(lambda: limits), None)
    if isinstance(ending, Outcome):
        return ending.detail
    return ending["error"] if ending else None


class Fork:
    def __init__(self, work: Callable[[], Iterable[Message]]) -> None:
        (self._results, results), (self._stderr, stderr) = os.pipe(), os.pipe()
        self._resident = _own_memory(os.getpid())
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._pid = os.fork()
        if self._pid == 0:
            os.close(self._results)  # so that a write fails, and the fork ends, if we are gone
            _serve(work, results, stderr)
        os.close(results)
        os.close(stderr)
        self._status: int | None = None
        self._last_words = b""

    def messages(self, limits: Callable[[], Limits]) -> Iterator[Message | Outcome]:
        """What the work yields, and then how the fork died if it did.

        The time limit is for each message, and the memory limit for what the fork adds.
        """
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
                            if message is None:
                                return
                            yield message
                        heard = time.monotonic()
                now = time.monotonic()
                if self._status is not None and self._results not in ready:
                    said = self._last_words.decode(errors="replace")
                    yield replace(judge_exit(self._status, said, Signature()), stderr=said)
                    return
                if now - heard > limits().seconds:
                    yield judge_limit("time", limits(), Signature((Symptom.TIMEOUT,)))
                    return
                if now - weighed > _POLL_SECONDS:
                    weighed = now
                    if self._growth() > limits().memory_bytes:
                        yield judge_limit("memory", limits(), Signature())
                        return

    def close(self) -> None:
        if self._status is None:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        os.close(self._results)
        os.close(self._stderr)

    def _poll(self) -> bool:
        if self._status is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status is not None

    def _growth(self) -> int:
        with suppress(psutil.Error):
            return _own_memory(self._pid) - self._resident
        return 0


def _own_memory(pid: int) -> int:
    """Without the pages of libraries, which a fork counts only once it has touched them."""
    memory = psutil.Process(pid).memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def _serve(work: Callable[[], Iterable[Message]], results: int, stderr: int) -> NoReturn:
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
        for message in work():
            os.write(results, json.dumps(message).encode() + b"\n")
        os.write(results, b"null\n")
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)  # at once, with no further word to a GPU that may have faulted
