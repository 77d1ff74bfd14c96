import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from bugbook.core.locks import locked

HOLDER = """
import pathlib, sys
from bugbook.core.locks import locked
print("asking", flush=True)
with locked(pathlib.Path(sys.argv[1])):
    print("holding", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["file", "folder"])
def path(request, tmp_path):
    return tmp_path / "a.lock" if request.param == "file" else tmp_path


def is_free(path, shared=False):
    try:
        with locked(path, shared=shared, wait=False):
            return True
    except BlockingIOError:
        return False


def start_holder(path):
    command, pipe = [sys.executable, "-c", HOLDER, path], subprocess.PIPE
    holder = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
    assert holder.stdout.readline() == "asking\n"
    return holder


@pytest.mark.parametrize("shared", [False, True])
def test_only_shared_locks_are_held_together(path, shared):
    with locked(path, shared=shared):
        assert not is_free(path)
        assert is_free(path, shared=True) == shared
    assert is_free(path)


def test_a_killed_holder_releases_it(path):
    with start_holder(path) as holder:
        assert holder.stdout.readline() == "holding\n"
        assert not is_free(path)
        holder.kill()
    assert is_free(path)


def test_a_wait_ends_when_the_holder_lets_go(path):
    with ExitStack() as holder:
        holder.enter_context(locked(path))
        with locked(path, while_waiting=holder.close):
            assert not is_free(path, shared=True)


def test_a_wait_ends_when_its_callback_raises(path):
    with locked(path), pytest.raises(SystemExit), locked(path, while_waiting=sys.exit):
        pass


def test_a_signal_ends_a_wait(path):
    with locked(path), start_holder(path) as waiter:
        waiter.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in waiter.communicate(timeout=60)[1]
