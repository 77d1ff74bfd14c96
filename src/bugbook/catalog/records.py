"""A bug, its repro, and the signature of its failure."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

DEFAULT_SECONDS = 120.0
MAX_RANKS = 16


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
        """Whether it names an error, a crash or a hang, so that ending without one is a pass."""
        named = {Symptom.EXCEPTION, Symptom.SIGNAL, Symptom.TIMEOUT} & set(self.symptoms)
        any_error = self.pattern and not self.symptoms
        return bool(named or any_error) and not self.output and self != ANY_BUT_A_HANG


# These name no failure in particular, so the script's own checks decide.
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
    events: tuple[str, ...] = ()  # the scripts whose history keeps what they asked of dry GPUs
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
        """Write the files under `root`, and return the folder to run in."""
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
