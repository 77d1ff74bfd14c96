"""The records that the rest of the package passes around."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from msgspec import Meta

from bugbook.core.reasons import ENDED_UNDECIDED, Reason

DEFAULT_SECONDS = 120.0
MAX_RANKS = 16
PASSED = "it ran to the end and passed"
PRINTED = "it printed the wrong output that was reported"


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
    OUTPUT = "output"  # it printed what a report quotes as wrong
    COST = "cost"  # it took the time or the memory that a report complains of


@dataclass(frozen=True)
class Signature:
    """How a bug fails. The empty one leaves that to the script: by its checks, if it has any."""

    symptoms: tuple[Symptom, ...] = ()
    pattern: str = ""
    output: str = ""  # the wrong output, for that symptom

    def matches(self, symptom: Symptom, message: str) -> bool:
        right_kind = not self.symptoms or symptom in self.symptoms
        return right_kind and re.search(self.pattern, message) is not None

    @property
    def is_cleared_by_a_clean_end(self) -> bool:
        """Whether it names an error, a crash or a hang, so that a script needs no check."""
        named = {Symptom.EXCEPTION, Symptom.SIGNAL, Symptom.TIMEOUT} & set(self.symptoms)
        any_error = self.pattern and not self.symptoms
        return bool(named or any_error) and not self.output and self != ANY_BUT_A_HANG


# The first says no more than the empty signature. By the second, only the script's checks count.
ANY_BUT_A_HANG = Signature((Symptom.ASSERTION, Symptom.EXCEPTION, Symptom.SIGNAL))
WRONG_VALUE = Signature((Symptom.OUTPUT,))


@dataclass(frozen=True)
class Bug:
    """A bug.toml. docs/workbooks.md describes its keys."""

    id: str
    title: str
    folder: Path
    order: int = 0
    fault: str = ""
    kind: str = ""
    trigger: str = ""
    devices: str = ""
    status: Literal["", "fixed", "open", "intended", "not reported"] = ""
    workaround: str = ""
    keywords: tuple[str, ...] = ()
    affected: str = ""
    reported: dict[str, str] = field(default_factory=dict)
    also: tuple[str, ...] = ()
    gpus: int = 0
    links: dict[str, str] = field(default_factory=dict)
    signature: Signature = Signature()
    reenactment: Signature = Signature()
    timeout: Annotated[float, Meta(gt=0, le=86_400)] = DEFAULT_SECONDS
    env: dict[str, str | int] = field(default_factory=dict)
    packages: tuple[str, ...] = ()
    ranks: Annotated[int, Meta(ge=1, le=MAX_RANKS)] = 1
    replaces: dict[str, str] = field(default_factory=dict)
    confined: bool = False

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
class Bundle:
    """The files around a script or a notebook, by their relative paths."""

    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    folder: str = "."  # the one that it runs in

    def unpack(self, root: Path) -> Path:
        for name, content in self.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        (root / self.folder).mkdir(parents=True, exist_ok=True)
        return root / self.folder


@dataclass(frozen=True)
class Repro:
    """A script, how its bug fails, and what it needs on any build."""

    source: str
    signature: Signature = Signature()
    seconds: float = DEFAULT_SECONDS
    env: Mapping[str, str] = field(default_factory=dict)
    ranks: int = 1
    bundle: Bundle = Bundle()
    # Functions to patch before it runs, such as {"torch.ldexp": "fix:ldexp"}.
    replaces: Mapping[str, str] = field(default_factory=dict)
    gpus: int = 0  # that it is known to need
    confined: bool = False  # whether it is a stranger's, and runs in a sandbox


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
class Usage:
    """A script's time and peak resident memory, apart from those of importing torch."""

    import_seconds: float
    import_bytes: int
    seconds: float
    peak_bytes: int
    gpu_bytes: int | None = None  # of tensors, if the script used a GPU and lived to tell
    used_gpu: bool = False


@dataclass(frozen=True)
class Outcome:
    """What one run showed: of a repro, a reenactment or a detector's case."""

    verdict: Verdict
    evidence: Evidence
    symptom: Symptom | None = None
    error: str = ""  # an exception's class, a signal's name or an exit status
    message: str = ""  # the first line of that exception, or the process's last words
    reason: Reason | None = None  # why there is no verdict, or the limit that stopped it
    about: str = ""  # the limit, feature or build that the reason is about
    torch: str = ""
    stdout: str = ""
    stderr: str = ""
    events: tuple[DeviceEvent, ...] = ()
    usage: Usage | None = field(default=None, compare=False)

    @property
    def ran_to_its_end(self) -> bool:
        """Whether nothing failed, which need not mean that anything passed."""
        return self.verdict is Verdict.ABSENT or self.reason in ENDED_UNDECIDED

    @property
    def took_place(self) -> bool:
        """Whether what it printed tells of the code under test, even without a verdict."""
        undecided = (*ENDED_UNDECIDED, Reason.UNCLAIMED, Reason.CAUGHT)
        return self.verdict is not Verdict.CANNOT_RUN or self.reason in undecided

    @property
    def used_a_real_gpu(self) -> bool:
        return self.evidence is not Evidence.DRY_GPU and bool(self.usage and self.usage.used_gpu)

    @property
    def failure(self) -> str:
        return ": ".join(filter(None, (self.error, self.message)))

    @property
    def headline(self) -> str:
        if self.reason:
            return self.reason.words(self.about)
        return self.failure or (PRINTED if self.symptom is Symptom.OUTPUT else PASSED)

    @property
    def detail(self) -> str:
        """The headline, with the error that a reason was read from."""
        return f"{self.headline} ({self.failure})" if self.reason and self.error else self.headline

    def with_text(self, change: Callable[[str], str]) -> Self:
        """The same run, with all that came from the script or the machine rewritten."""
        names = ("error", "message", "about", "stdout", "stderr")
        texts: dict[str, Any] = {name: change(getattr(self, name)) for name in names}
        return replace(self, **texts)

    def undecided(self, reason: Reason, about: str = "") -> Self:
        """The same run, which says nothing about the bug."""
        return replace(self, verdict=Verdict.CANNOT_RUN, symptom=None, reason=reason, about=about)
