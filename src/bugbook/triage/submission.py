"""A pasted report, ready to run: its script, its claim, and the set-up that it asks for."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from bugbook.catalog.records import DEFAULT_SECONDS, MAX_RANKS
from bugbook.catalog.targets import Target, code_of
from bugbook.core.errors import UsageError
from bugbook.process import sandbox
from bugbook.triage import claim, paste
from bugbook.triage.claim import Claim, Kind
from bugbook.triage.passages import Passage
from bugbook.verdict.script import Script

_PATH = Path("repro.py")
_COMMAND = re.compile(r"((?:\b\w+=\S+ +){0,20})python[\d.]* +[\w./-]+\.py( +-[\w-]+)?")
_SETTING = re.compile(r"\b((?:(?:PY)?TORCH|OMP|MKL|ATEN|ONEDNN|DNNL|CUBLAS)\w*)=['\"]?([\w.,:+-]+)")
_COUNT = re.compile(r"--nproc[-_]per[-_]node[= ]+(\d{1,6})")
_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.(launch|run)\b")
_JOINS = re.compile(r"init_process_group|init_device_mesh|init_rpc|environ(\[|\.get\()'\w*RANK")
_STARTS_ITS_OWN = re.compile(
    r"spawn\(|Process\(|start_processes|'RANK'(\] =|, '|:)|\brank=\d|store=|MultiProcess"
)
_ADDRESS = re.compile(r"(?:MASTER_ADDR'(?:\] =|,|:) '|'tcp://|TCPStore\(')([^':{]+)")
_ALONE = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
_ALONE |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
_RELEASE = r"v?([12]\.\d{1,2})(\.\d)?(?!\d)(\.dev|a0|rc)?"
# The most trustworthy first.
_NAMES_A_RELEASE = (
    rf"(?i)torch version[^:\n]{{0,15}}:\W*{_RELEASE}",
    rf"(?i)\b(?:py)?torch(?: version)?[ =:`-]+{_RELEASE}",
)


@dataclass(frozen=True)
class Report:
    target: Target
    claim: Claim
    changes: tuple[str, ...]
    said: tuple[Passage, ...] = ()  # all that is not code
    release: str = ""  # that it names
    nightly: bool = False  # whether it was a build on the way to that release
    other_machine: str = ""  # an address that the script would connect to

    @property
    def is_measured(self) -> bool:
        """Whether its claim is of time or memory."""
        return self.claim.kind in (Kind.LEAK, Kind.MEMORY, Kind.SPEED)


@dataclass(frozen=True)
class Terms:
    """What the user says of every report."""

    seconds: float = DEFAULT_SECONDS
    expect: Claim | None = None
    trust: bool = False

    @classmethod
    def checked(cls, seconds: float, expect: str | None, trust: bool) -> Self:
        terms = cls(seconds, None if expect is None else claim.declared(expect), trust)
        if not trust:
            sandbox.require()
        return terms


def read(file: str, terms: Terms) -> Report:
    name = "stdin" if file == "-" else file
    try:
        return of(paste.read(file), name, terms)
    except RecursionError:
        raise UsageError(f"{name} is too deeply nested.") from None


def of(pasted: paste.Paste, name: str, terms: Terms) -> Report:
    claimed, source = claim.read(pasted.source, pasted.said)
    claimed = replace(terms.expect, quoted=claimed.quoted) if terms.expect else claimed
    if claimed.kind is Kind.FAILURE and Script.of(source).has_checks:
        raise UsageError(
            f"{name} has a traceback that is cut off before its error, so a failed check may be "
            "another failure. Add the error's line, or give --expect."
        )
    changes = list(pasted.changes)
    if source != pasted.source:
        changes.append("Put print() around the expressions whose values are quoted.")
    text, code = "\n".join([*(p.text for p in pasted.said), source]), code_of(source)
    if (ranks := _ranks(text, code)) > MAX_RANKS:
        raise UsageError(f"{name} asks for {ranks} ranks, which is over the limit of {MAX_RANKS}.")
    if ranks:
        changes.append(f"Started {ranks} rank{'s' * (ranks > 1)} here, as torchrun would.")
    commands = _COMMAND.findall(text)
    if re.search(r"argv|argparse|absl|click", code) and any(given for _, given in commands):
        raise UsageError(f"{name} is run with arguments. Put their values in the script.")
    settings = dict(pair for before, _ in commands[:1] for pair in _SETTING.findall(before))
    changes += [
        f"Set {variable}={value}, as its command does." for variable, value in settings.items()
    ]
    env = settings | (_ALONE if ranks == 1 else {})
    target = Target(
        source, claimed.signature, terms.seconds, env, ranks or 1, name=name, path=_PATH
    )
    named = next(filter(None, (re.search(pattern, text) for pattern in _NAMES_A_RELEASE)), None)
    remote = (a for a in _ADDRESS.findall(code) if not re.match(r"localhost|127\.|0\.0\.0\.0", a))
    return Report(
        replace(target, confined=not terms.trust),
        claimed,
        tuple(changes),
        pasted.said,
        release=f"{named[1]}{named[2] or '.0'}" if named else "",
        nightly=bool(named and named[3]),
        other_machine=next(remote, ""),
    )


def _ranks(text: str, code: str) -> int:
    """How many a launcher should start, or 0 where the script needs none."""
    if re.search(r"spawn\(|start_processes", code):
        return 0
    if count := _COUNT.search(text):
        return int(count[1])
    uses_ranks = _LAUNCHER.search(text) and "distributed" in code
    if (uses_ranks or _JOINS.search(code)) and not _STARTS_ITS_OWN.search(code):
        size = re.search(r"world_size(?:\(\))? ?==? ?(\d{1,6})\b", code)
        return int(size[1]) if size else 2
    return 0
