"""The records that the rest of the package passes around."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path


class Evidence(StrEnum):
    REAL = "real"
    DRY_GPU = "dry-gpu"
    REENACTED = "reenacted"


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    ABSENT = "absent"
    DIFFERENT = "different"
    CANNOT_RUN = "cannot-run"


class Symptom(StrEnum):
    ASSERTION = "assertion"
    EXCEPTION = "exception"
    SIGNAL = "signal"
    TIMEOUT = "timeout"


@dataclass(frozen=True)
class Signature:
    """How a bug fails. The empty signature matches every failure."""

    symptoms: tuple[Symptom, ...] = ()
    pattern: str = ""

    def matches(self, symptom: Symptom, message: str) -> bool:
        right_kind = not self.symptoms or symptom in self.symptoms
        return right_kind and re.search(self.pattern, message) is not None


@dataclass(frozen=True)
class Bug:
    id: str
    title: str
    folder: Path
    order: int = 0
    fault: str = ""
    affected: str = ""
    gpus: int = 0
    links: dict[str, str] = field(default_factory=dict)
    signature: Signature = Signature()
    reenactment: Signature = Signature()

    @property
    def repro(self) -> Path:
        return self.folder / "repro.py"


@dataclass(frozen=True)
class Chapter:
    """A notebook of the workbook. Most are about one bug."""

    notebook: Path
    bug: Bug | None = None

    @property
    def id(self) -> str:
        return self.notebook.stem


@dataclass(frozen=True)
class DeviceEvent:
    """One thing that a program asked of a dry GPU."""

    kind: str  # "allocate", "copy", "set" or "launch"
    device: int  # the current device at that moment
    size: int = 0  # bytes; 0 for a launch
    detail: str = ""  # a launch's kernel, or a copy's direction
    grid: tuple[int, ...] = ()  # a launch's blocks, along x, y and z
    block: tuple[int, ...] = ()  # and the threads in each


@dataclass(frozen=True)
class Outcome:
    """What one run of a repro or a reenactment showed."""

    verdict: Verdict
    evidence: Evidence
    symptom: Symptom | None = None
    detail: str = ""
    torch: str | None = None
    stdout: str = ""
    stderr: str = ""
    events: tuple[DeviceEvent, ...] = ()
