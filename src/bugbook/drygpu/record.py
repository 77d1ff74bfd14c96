"""Read the log that the stand-in writes."""

import re
from dataclasses import dataclass, field

_EVENTS = ("allocate", "copy", "set", "launch")
_NAME_LENGTH = 200

# The stand-in refuses a bad device, a bad launch and too much memory as a GPU would. Any other
# complaint from CUDA or its libraries is about the stand-in.
_UNSUPPORTED = re.compile(
    r"not supported on a dry GPU|(CUBLAS|CUDNN|CUSOLVER|CUSPARSE|CURAND)_STATUS_|CUFFT_[A-Z]"
    r"|(cublas|cusparse|curand) runtime error|undefined symbol: (cu|nvml)|Can't find (cu|nvml)"
    r"|is_cpu\(\).*pybind_utils\.cpp"
)


@dataclass(frozen=True)
class DeviceEvent:
    """One thing that a program asked of a dry GPU."""

    kind: str  # "allocate", "copy", "set" or "launch"
    device: int  # the current device at that moment
    size: int = 0  # bytes; 0 for a launch
    detail: str = ""  # a launch's kernel, or a copy's direction
    grid: tuple[int, ...] = ()  # a launch's blocks, along x, y and z
    block: tuple[int, ...] = ()  # and the threads in each


@dataclass
class DryRecord:
    """What the processes of one run did on dry GPUs."""

    events: list[DeviceEvent] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)  # the first of each other kind of line
    lacking: set[str] = field(default_factory=set)  # all that was unsupported
    # The most bytes that any one process had, by "allocated" or "reserved" and by GPU.
    peaks: dict[tuple[str, int], int] = field(default_factory=dict)


def read_record(log: str) -> DryRecord:
    record = DryRecord()
    for line in log.split("\n")[:-1]:  # a last line without its end was cut short
        kind, gpu, number, grid, block, detail = line.split("\t", 5)
        device, size = int(gpu), int(number)
        if kind == "launch":
            name = readable_kernel(detail)
            record.events.append(DeviceEvent(kind, device, 0, name, _sizes(grid), _sizes(block)))
        elif kind in _EVENTS:
            record.events.append(DeviceEvent(kind, device, size, detail))
        elif kind in ("allocated", "reserved"):
            record.peaks[kind, device] = max(size, record.peaks.get((kind, device), 0))
        else:
            record.notes.setdefault(kind, detail)
            if kind == "unsupported":
                record.lacking.add(detail)
    return record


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


def is_unsupported(message: str) -> bool:
    """Whether an error message tells of something that the stand-in lacks."""
    return _UNSUPPORTED.search(message) is not None
