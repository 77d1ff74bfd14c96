"""Recognise an error that tells of the machine, the release or the script, and not of a bug.

The patterns are in reasons.py, each beside its reason.
"""

import re

from bugbook.verdict.reasons import Errors, Reason

LACKS_A_GPU = {reason for reason in Reason if reason.lacks_a_gpu}
BROKEN_GPU = {reason for reason in Reason if Errors.BROKEN_GPU in reason.errors}

_PATTERNS = [(*entry, reason) for reason in Reason for entry in reason.errors.items()]
# torch warns whenever it counts the GPUs of a broken machine, as any backward pass does.
_WARNING = re.compile(r"^.*CUDA initialization: .*$", re.MULTILINE)


def find(text: str, groups: Errors) -> Reason | None:
    """The first reason that has a pattern in these groups which `text` matches."""
    for group, pattern, reason in _PATTERNS:
        if group in groups and re.search(pattern, text, re.DOTALL):
            return reason
    return None


def broken_gpu(text: str) -> Reason | None:
    """What is wrong with the machine's GPU, if an error's text says that something is."""
    return find(text, Errors.BROKEN_GPU)


def without_warnings(output: str) -> str:
    return _WARNING.sub("", output)
