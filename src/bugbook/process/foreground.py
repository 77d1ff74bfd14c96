"""Run a user's command as a shell would: with our streams and signals, and no limits."""

import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bugbook.core.errors import UsageError


def find_program(name: str) -> Path:
    program = shutil.which(name)
    if program is None:
        hint = f" Did you mean: python {name}?" if name.endswith(".py") else ""
        raise UsageError(f"there is no command {name!r}.{hint}")
    return Path(program).absolute()


def run_in_foreground(
    command: Sequence[str], env: Mapping[str, str], while_running: Callable[[], None] = lambda: None
) -> int:
    """Return its exit status, as a shell would give it."""
    find_program(command[0])
    with subprocess.Popen(command, env=env) as child:
        # A terminal sends its Ctrl-C to the command too, which may want to survive it.
        signal.signal(signal.SIGINT, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda received, _: child.send_signal(received))
        while child.returncode is None:
            while_running()
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.2)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode
