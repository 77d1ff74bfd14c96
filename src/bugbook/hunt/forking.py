"""What a process must leave alone, and can safely find out, when its forks do the work."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch

from bugbook.isolate.verdict import describe_exit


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
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid == 0:
        try:
            warnings.simplefilter("ignore")  # these may be the streams of a notebook's kernel
            torch.set_num_threads(1)  # the parent's threads do not exist here
            action()
        except Exception as error:
            os.write(writing, (str(error).strip() or repr(error)).encode(errors="replace"))
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, errors="replace") as pipe:
        message = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return message or (describe_exit(status) if status else None)
