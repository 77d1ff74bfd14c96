"""A pasted report, ready to run: its script, its claim, and the set-up that it asks for."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from bugbook.catalog.records import DEFAULT_SECONDS, MAX_RANKS, Signature
from bugbook.catalog.targets import Target, code_of
from bugbook.core.errors import UsageError
from bugbook.process import sandbox
from bugbook.triage import claim
from bugbook.triage.claim import Claim, ClaimKind
from bugbook.triage.excerpts import Excerpt
from bugbook.triage.extract import paste
from bugbook.verdict.script import Script

_PATH = Path("repro.py")
_COMMAND = re.compile(r"((?:\b\w+=\S+ +){0,20})python[\d.]* +[\w./-]+\.py( +-[\w-]+)?")
_VARIABLE = re.compile(
    r"\b((?:(?:PY)?TORCH|OMP|MKL|ATEN|ONEDNN|DNNL|CUBLAS)\w*)=['\"]?([\w.,:+-]+)"
)
_RANK_COUNT = re.compile(r"--nproc[-_]per[-_]node[= ]+(\d{1,6})")
_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.(launch|run)\b")
_JOINS_A_GROUP = re.compile(
    r"init_process_group|init_device_mesh|init_rpc|environ(\[|\.get\()'\w*RANK"
)
_STARTS_ITS_OWN_RANKS = re.compile(
    r"spawn\(|Process\(|start_processes|'RANK'(\] =|, '|:)|\brank=\d|store=|MultiProcess"
)
_ADDRESS = re.compile(r"(?:MASTER_ADDR'(?:\] =|,|:) '|'tcp://|TCPStore\(')([^':{]+)")
_SINGLE_RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
_SINGLE_RANK |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
_RELEASE = r"v?([12]\.\d{1,2})(\.\d)?(?!\d)(\.dev|a0|rc)?"
# The most trustworthy first.
_NAMES_A_RELEASE = (
    rf"(?i)torch version[^:\n]{{0,15}}:\W*{_RELEASE}",
    rf"(?i)\b(?:py)?torch(?: version)?[ =:`-]+{_RELEASE}",
)


@dataclass(frozen=True)
class BugReport:
    target: Target  # its script, and how to run that
    claim: Claim
    changes: tuple[str, ...] = ()  # one sentence for each thing that was done to get the script
    excerpts: tuple[Excerpt, ...] = ()  # all that is not code
    release: str = ""  # of torch, that it names
    nightly: bool = False  # whether it was a build on the way to that release
    other_machine: str = ""  # an address that the script would connect to

    @classmethod
    def without_script(cls, name: str) -> Self:
        return cls(Target("", name=name, path=_PATH), Claim(ClaimKind.NONE, Signature()))

    @property
    def has_script(self) -> bool:
        return bool(self.target.source)

    @property
    def is_measured(self) -> bool:
        """Whether its claim is of time or memory."""
        return self.claim.kind in (ClaimKind.LEAK, ClaimKind.MEMORY, ClaimKind.SPEED)


@dataclass(frozen=True)
class Settings:
    """The flags --timeout, --expect and --trust, which apply to every report."""

    seconds: float = DEFAULT_SECONDS
    expect: Claim | None = None
    trust: bool = False

    @classmethod
    def checked(cls, seconds: float, expect: str | None, trust: bool) -> Self:
        """Raises if `expect` is of no use, or if the sandbox is needed and missing."""
        settings = cls(seconds, None if expect is None else claim.declared(expect), trust)
        if not trust:
            sandbox.require()
        return settings


def read(file: str, settings: Settings) -> BugReport:
    """`file` is a path, or - for stdin."""
    name = paste.name_of(file)
    try:
        return of(paste.read(file), name, settings)
    except RecursionError:
        raise UsageError(f"{name} is too deeply nested.") from None


def of(pasted: paste.Paste, name: str, settings: Settings) -> BugReport:
    claimed, source = claim.read(pasted.source, pasted.excerpts)
    if settings.expect:
        claimed = replace(settings.expect, quoted=claimed.quoted)
    if claimed.kind is ClaimKind.FAILURE and Script.of(source).has_checks:
        raise UsageError(
            f"{name} has a traceback that is cut off before its error, so a failed check may be "
            "another failure. Add the error's line, or give --expect."
        )
    changes = list(pasted.changes)
    if source != pasted.source:
        changes.append("Put print() around the expressions whose values are quoted.")
    text, code = "\n".join([*(e.text for e in pasted.excerpts), source]), code_of(source)
    ranks, env = _launch(text, code, name, changes)
    target = Target(source, claimed.signature, settings.seconds, env, ranks, name=name, path=_PATH)
    named = next(filter(None, (re.search(pattern, text) for pattern in _NAMES_A_RELEASE)), None)
    remote = (a for a in _ADDRESS.findall(code) if not re.match(r"localhost|127\.|0\.0\.0\.0", a))
    return BugReport(
        replace(target, confined=not settings.trust),
        claimed,
        tuple(changes),
        pasted.excerpts,
        release=f"{named[1]}{named[2] or '.0'}" if named else "",
        nightly=bool(named and named[3]),
        other_machine=next(remote, ""),
    )


def _launch(text: str, code: str, name: str, changes: list[str]) -> tuple[int, dict[str, str]]:
    """The number of processes and the variables with which the report starts its script."""
    if (ranks := _ranks(text, code)) > MAX_RANKS:
        raise UsageError(f"{name} asks for {ranks} ranks, which is over the limit of {MAX_RANKS}.")
    if ranks:
        noun = "rank" if ranks == 1 else "ranks"
        changes.append(f"Started {ranks} {noun} here, as torchrun would.")
    commands = _COMMAND.findall(text)
    if re.search(r"argv|argparse|absl|click", code) and any(given for _, given in commands):
        raise UsageError(f"{name} is run with arguments. Put their values in the script.")
    env = dict(_VARIABLE.findall(commands[0][0])) if commands else {}
    changes += [f"Set {variable}={value}, as its command does." for variable, value in env.items()]
    if ranks == 1:
        env |= _SINGLE_RANK
    return ranks or 1, env


def _ranks(text: str, code: str) -> int:
    """How many ranks a launcher should start, or 0 where the script needs none."""
    if re.search(r"spawn\(|start_processes", code):
        return 0
    if count := _RANK_COUNT.search(text):
        return int(count[1])
    uses_ranks = _LAUNCHER.search(text) and "distributed" in code
    if (uses_ranks or _JOINS_A_GROUP.search(code)) and not _STARTS_ITS_OWN_RANKS.search(code):
        size = re.search(r"world_size(?:\(\))? ?==? ?(\d{1,6})\b", code)
        return int(size[1]) if size else 2
    return 0
