"""The errors that a user can act on, and the exit statuses that they become."""

import difflib
import os
import signal
import sys
from collections.abc import Callable, Iterable


class UsageError(Exception):
    """Bad usage or input. The command line prints the message alone and exits with 2."""

    def _render_traceback_(self) -> list[str]:
        """IPython's hook, so that a notebook shows the message alone too."""
        return [f"UsageError: {self}"]


class Unsupported(UsageError):
    """This system lacks what a notebook or a test is about, which is then skipped."""

    def _render_traceback_(self) -> list[str]:
        return [f"Unsupported: {self}"]


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`, with the nearest one as a hint."""
    choices = list(known)
    close = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UsageError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def exit_status(command: Callable[[], int]) -> int:
    """Run a command. What the user can act on becomes one message instead of a traceback."""
    for number in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that children are cleaned up
        if signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves it
            signal.signal(number, signal.default_int_handler)
    try:
        status = command()
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader has left, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 128 + signal.SIGPIPE
    except UsageError as error:
        message, status = str(error), 2
    except OSError as error:
        message, status = str(error), 1
    except KeyboardInterrupt:
        message, status = "interrupted.", 130
    print(f"bugbook: {message}", file=sys.stderr)
    return status
