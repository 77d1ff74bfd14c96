"""What detectors are written with: a call, a case, and the ways in which a case can end."""

from enum import StrEnum

CPU, DRY = "cpu", "dry"  # the places where a case can run, beside a real GPU such as "cuda:0"
UNCOMPARED = "its result cannot be compared"  # begins a reason that fails a check


class Kind(StrEnum):
    """Of a finding, in order of rank. A crash includes an internal assert and a hang."""

    WRONG_ANSWER = "wrong-answer"
    CRASH_ON_VALID = "crash-on-valid-input"
    ERROR_ON_VALID = "error-on-valid-input"
    EXCESS_COST = "excess-cost"
    CRASH_ON_INVALID = "crash-on-invalid-input"
