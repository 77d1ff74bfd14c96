"""What detectors are written with. Start with calls.py, experiments.py and case.py.

A `Call` is an operator with its arguments. An `Experiment` is something done with a call, and can
be written as a script. A `Case` runs experiments on one changed call, and judges what they give.
"""

from enum import StrEnum

CPU, DRY = "cpu", "dry"  # the places where a case can run, beside a real GPU such as "cuda:0"
UNCOMPARED = "its result cannot be compared"  # begins a reason that fails a check


class Kind(StrEnum):
    """The kinds of finding, worst first. A crash includes an internal assert and a hang."""

    WRONG_ANSWER = "wrong-answer"
    CRASH_ON_VALID = "crash-on-valid-input"
    ERROR_ON_VALID = "error-on-valid-input"
    EXCESS_COST = "excess-cost"
    CRASH_ON_INVALID = "crash-on-invalid-input"
