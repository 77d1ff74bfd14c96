"""Read what the stand-in wrote down, and withdraw any verdict that it cannot support."""

import re
from dataclasses import dataclass, replace

from bugbook.model import DeviceEvent, Outcome, Symptom, Verdict

_EVENTS = ("allocate", "copy", "set", "launch")
_NAME_LENGTH = 200

# The stand-in refuses a bad device, a bad launch and too much memory as a GPU would. Any other
# complaint from CUDA or its libraries is about the stand-in.
_GAP = re.compile(
    r"not supported on a dry GPU|(CUBLAS|CUDNN|CUSOLVER|CUSPARSE|CURAND)_STATUS_|CUFFT_[A-Z]"
    r"|(cublas|cusparse|curand) runtime error|undefined symbol: (cu|nvml)|Can't find (cu|nvml)"
)
_CHECKS = re.compile(r"assert|raise|exit|abort")
_WATCHES_KERNELS = re.compile(r"\bexcept\b|[rR]aises|\btime(it)?\b|perf_counter")


@dataclass(frozen=True)
class Record:
    events: tuple[DeviceEvent, ...]
    notes: dict[str, str]  # the other lines of log.c, by kind


def read_record(log: str) -> Record:
    events, notes = [], dict[str, str]()
    for line in log.split("\n")[:-1]:  # a last line without its end was cut short
        kind, device, size, grid, block, detail = line.split("\t", 5)
        if kind == "launch":
            name = readable_kernel(detail)
            events.append(DeviceEvent(kind, int(device), 0, name, _sizes(grid), _sizes(block)))
        elif kind in _EVENTS:
            events.append(DeviceEvent(kind, int(device), int(size), detail))
        else:
            notes.setdefault(kind, detail)
    return Record(tuple(events), notes)


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split()))


def readable_kernel(name: str) -> str:
    """A demangled C++ name without its return type, namespaces and parameter lists."""
    name = name.removeprefix("void ").replace("(anonymous namespace)::", "")
    name = re.sub(r"\b(at|native|c10|std|detail|cuda|_GLOBAL__N_\w+)::", "", name)
    removed = 1
    while removed:
        name, removed = re.subn(r"\([^()]*\)", "", name)
    name = re.sub(r"::(operator( const)?|\{lambda#\d+\})", "", name).replace(" >", ">")
    return name if len(name) <= _NAME_LENGTH else name[: _NAME_LENGTH - 1] + "…"


def is_gap(message: str) -> bool:
    """Whether an error message tells of something that the stand-in lacks."""
    return _GAP.search(message) is not None


def reconsider(outcome: Outcome, record: Record, source: str) -> Outcome:
    outcome = replace(outcome, events=record.events)
    doubt = _doubt(outcome, record.notes, source)
    if doubt is None:
        return outcome
    detail = f"{doubt} ({outcome.detail})"
    return replace(outcome, verdict=Verdict.CANNOT_RUN, symptom=None, detail=detail)


def _doubt(outcome: Outcome, notes: dict[str, str], source: str) -> str | None:
    if outcome.torch is None:
        return None  # the script never began, and the verdict says so
    if "loaded" not in notes:
        return "the dry GPU runtime could not be loaded"
    if "unsupported" in notes or is_gap(outcome.detail):
        return f"dry GPUs lack {notes.get('unsupported', 'a part of CUDA that it used')}"
    if outcome.verdict == Verdict.CANNOT_RUN:
        return None
    # A check of such values proves nothing by passing, either. To print them is harmless.
    if "unknown-read" in notes and (outcome.verdict != Verdict.ABSENT or _CHECKS.search(source)):
        return "it read values that a kernel should have computed, and dry GPUs run no kernel"
    if "wait" in notes and outcome.symptom != Symptom.SIGNAL and _WATCHES_KERNELS.search(source):
        return "it may expect a kernel to fail or to take time, and dry GPUs run no kernel"
    return None
