"""Run a command as a supervised child, and leave none of its descendants behind."""

import json
import os
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from bugbook.process import channel
from bugbook.process.limits import Finished, Limits
from bugbook.process.supervisor import Child, Message

# Nothing of ours runs after a SIGKILL, but our end of a pipe closes. A shell waits for that, and
# then kills the process group, and whatever has left the group but still has the command's tag.
_WATCHDOG = """
read -r line; kill -s KILL -- "-$0"
for round in 1 2 3; do kill -s KILL $(grep -ls "$1" /proc/[0-9]*/environ | cut -d/ -f3); done
rm -f -- "$2"
"""
# Set on dry GPUs. It holds, as JSON, what each variable that they changed was before.
OUTSIDE = "BUGBOOK_DRY_OUTSIDE"


def run_process(
    command: Sequence[str | Path],
    limits: Limits,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    listen: Callable[[Message], object] = lambda message: None,
) -> Finished:
    """Run a command to its end, with an empty stdin. `listen` hears each message that it sends."""
    with Command(command, env=plain_environment() | dict(env or {}), cwd=cwd) as child:
        child.set_limits(limits)
        for message in child.messages():
            listen(message)
        return child.finish()


def plain_environment() -> dict[str, str]:
    """This process's environment without dry GPUs, or a result on them would pass for real."""
    variables = {**os.environ, **json.loads(os.environ.get(OUTSIDE, "{}")), OUTSIDE: None}
    return {name: value for name, value in variables.items() if value is not None}


class Command(Child):
    """A running command. `env` is all of its environment, and `folder` holds its channel."""

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str],
        cwd: Path | None = None,
        stdin: int = subprocess.DEVNULL,
        folder: Path | None = None,
    ) -> None:
        super().__init__()
        # Descendants inherit this variable even when they start a session of their own, as
        # Jupyter kernels do, so it finds them after their parents are gone.
        self._tag = f"BUGBOOK_FAMILY_{uuid.uuid4().hex}"
        self._killed = False
        self._watchdog: subprocess.Popen[bytes] | None = None
        try:
            descriptor, path = tempfile.mkstemp(prefix="bugbook-channel-", dir=folder)
            self.callback(os.close, descriptor)
            self.channel_file = Path(path)
            self.callback(self.channel_file.unlink, missing_ok=True)
            self.process = self.enter_context(
                subprocess.Popen(
                    command,
                    bufsize=0,
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env={**env, channel.VARIABLE: path, self._tag: "1"},
                    cwd=cwd,
                    start_new_session=True,
                )
            )
            assert self.process.stdout
            assert self.process.stderr
            pipes = self.process.stdout.fileno(), self.process.stderr.fileno()
            self.attach(self.process.pid, descriptor, *pipes)
            self._start_watchdog(path)
        except BaseException:
            self.close()
            raise

    def poll(self) -> int | None:
        return self.process.poll()

    def tree(self) -> list[psutil.Process]:
        """The process and its descendants."""
        if self.poll() is None:  # or its number may be another's by now
            with suppress(psutil.Error):
                root = psutil.Process(self.pid)
                return [root, *root.children(recursive=True)]
        return []

    def census(self) -> tuple[int, int]:
        tree, resident = self.tree(), 0
        for process in tree:
            with suppress(psutil.Error):
                resident += process.memory_info().rss
        return len(tree), resident

    def kill(self) -> None:
        """End it and all its descendants."""
        if self._killed:
            return
        self._signal_group(signal.SIGSTOP)  # so that it cannot grow while it is counted
        members = self.tree()
        self._signal_group(signal.SIGKILL)
        for _ in range(100):  # look again: a member may have forked while the others died
            members += _tagged(self._tag)
            if not members:
                break
            for process in members:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.01)
            members = []
        self.process.wait()
        if self._watchdog:
            with self._watchdog:
                self._watchdog.kill()
        self._killed = True

    def _start_watchdog(self, channel_path: str) -> None:
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, str(self.pid), self._tag, channel_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)


def _tagged(tag: str) -> list[psutil.Process]:
    # Not process_iter, whose shared objects two threads would fill at once.
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if tag in (process := psutil.Process(pid)).environ():
                found.append(process)
    return found
