"""Lock a file or a folder against other threads and processes.

This is `flock`, which the kernel releases when its holder dies. filelock cannot serve: torch
accepts any version of it, and those of torch 2.4's time have no shared lock.
"""

import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

POLL_SECONDS = 0.05


@contextmanager
def locked(
    path: Path,
    *,
    shared: bool = False,
    wait: bool = True,
    while_waiting: Callable[[], object] | None = None,
) -> Iterator[None]:
    """Hold the lock on `path`, which is created as a file unless it is a folder.

    Without `wait`, a lock that is taken raises BlockingIOError. `while_waiting` is called many
    times a second and may raise, which is how a thread that gets no signals stops waiting.
    """
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if while_waiting or not wait:
        kind |= fcntl.LOCK_NB
    handle = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        while True:
            try:
                fcntl.flock(handle, kind)
                break
            except BlockingIOError:
                if not (wait and while_waiting):
                    raise
                while_waiting()
                time.sleep(POLL_SECONDS)
        yield
    finally:
        os.close(handle)


def machine_lock_path(name: str) -> Path:
    """The path by which all of this user's processes on this machine know the lock `name`."""
    return Path(tempfile.gettempdir(), f"bugbook-{os.getuid()}-{name.replace('/', '-')}.lock")
