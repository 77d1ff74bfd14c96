"""The error that means "the request was wrong", as opposed to "the work failed"."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """Bad usage or input. The command line prints the message alone and exits with 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    choices = list(known)
    close = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UsageError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")
