"""The detectors. Each turns one valid call into cases, and knows no operator by name."""

from collections.abc import Callable, Iterator

from bugbook.hunt.calls import Call
from bugbook.hunt.detectors import (
    cpu_scalar,
    large_index,
    negative_dim,
    unwritten_output,
    wrong_device,
)
from bugbook.hunt.detectors.case import Case

# Given a call, a place and a memory budget. They run nothing until a case is probed.
CASES: dict[str, Callable[[Call, str, int], Iterator[Case]]] = {
    "wrong-device": wrong_device.cases,
    "large-index": large_index.cases,
    "cpu-scalar": cpu_scalar.cases,
    "negative-dim": negative_dim.cases,
    "unwritten-output": unwritten_output.cases,
}
