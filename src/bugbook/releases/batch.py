"""One job of the matrix: some scripts on one build. It may run on another machine."""

import hashlib
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bugbook import host
from bugbook.isolate.dry import run_script_dry
from bugbook.isolate.gpus import lease
from bugbook.isolate.process import Limits
from bugbook.isolate.script import run_script, run_sharing_import
from bugbook.model import Evidence, Outcome, Signature, Verdict
from bugbook.releases import cache, environments
from bugbook.releases.environments import Unavailable
from bugbook.releases.result import Result

KEPT_CHARACTERS = 4000  # of each stream
KEPT_DETAIL = 400
_SMALLEST_SHARE = 4 * cache.GB

# Why a release could not be had, so that the other jobs of the same matrix do not try again.
_refusals: dict[tuple[str, str, bool], str] = {}


@dataclass(frozen=True)
class Build:
    """A release to install, an interpreter to use, or with neither the running one."""

    release: str | None = None
    python: str | None = None

    def __str__(self) -> str:
        return self.release or self.python or "installed"


@dataclass(frozen=True)
class Script:
    number: int  # its place among the targets
    name: str
    source: str
    signature: Signature


@dataclass(frozen=True)
class Batch:
    """Several scripts share one import of torch. A single one has a process to itself."""

    matrix: str  # tells one matrix from the next
    build: Build
    scripts: tuple[Script, ...]
    gpus: int  # that its scripts want
    dry_gpus: int
    seconds: float
    memory_bytes: int | None
    neighbours: int  # how many batches may be running on this machine


def run_batch(batch: Batch) -> list[Result]:
    """One result for each script, in order."""
    try:
        with (
            _interpreter(batch) as (python, build),  # first, so that no GPU waits for a download
            lease(0 if batch.dry_gpus else batch.gpus) as env,
        ):
            outcomes = _outcomes(batch, python, env)
            return [
                _result(script, batch.build, build, outcome)
                for script, outcome in zip(batch.scripts, outcomes, strict=True)
            ]
    except Unavailable as reason:
        evidence = Evidence.DRY_GPU if batch.dry_gpus else Evidence.REAL
        asked, detail = str(batch.build), without_paths(str(reason))
        return [
            Result(script.name, asked, "", Verdict.CANNOT_RUN, evidence, detail=detail)
            for script in batch.scripts
        ]


def needs_cuda_build(gpus: int, dry_gpus: int) -> bool:
    """Without a GPU of either kind, the far larger CUDA build could run nothing more."""
    return bool(dry_gpus or (gpus and shutil.which("nvidia-smi")))


@contextmanager
def _interpreter(batch: Batch) -> Iterator[tuple[Path, str]]:
    if not batch.build.release:
        found = shutil.which(batch.build.python or sys.executable)
        if not found:
            raise Unavailable(f"this worker has no interpreter {batch.build.python}")
        yield Path(found).absolute(), str(batch.build)  # not resolved: that would leave a venv
        return
    cuda = needs_cuda_build(batch.gpus, batch.dry_gpus)
    key = (batch.matrix, batch.build.release, cuda)
    if key in _refusals:
        raise Unavailable(_refusals[key])
    try:
        with environments.provide(batch.build.release, cuda) as environment:
            yield environment.python, environment.build
    except Unavailable as reason:
        _refusals[key] = str(reason)
        raise


def _outcomes(batch: Batch, python: Path, env: dict[str, str]) -> Iterator[Outcome]:
    free = int(0.9 * host.free_memory())
    share = min(max(free // batch.neighbours, _SMALLEST_SHARE), free)
    limits = Limits(batch.seconds, batch.memory_bytes or share)
    scripts = [(script.source, script.signature) for script in batch.scripts]
    try:
        if batch.dry_gpus:
            for script in scripts:
                yield run_script_dry(*script, batch.dry_gpus, python=python, limits=limits)
        elif len(scripts) == 1:
            yield run_script(*scripts[0], Evidence.REAL, python=python, limits=limits, env=env)
        else:
            yield from run_sharing_import(scripts, Evidence.REAL, python=python, limits=limits)
    except OSError as error:
        if str(error.filename) != str(python):
            raise
        raise Unavailable(f"the interpreter does not start ({error.strerror})") from error


def _result(script: Script, asked: Build, build: str, outcome: Outcome) -> Result:
    return Result(
        target=script.name,
        torch=outcome.torch or str(asked),
        build=build,
        verdict=outcome.verdict,
        evidence=outcome.evidence,
        symptom=outcome.symptom,
        detail=trim(without_paths(outcome.detail), KEPT_DETAIL, " "),
        failures=int(outcome.symptom is not None),
        runs=1,
        stdout=trim(without_paths(outcome.stdout), KEPT_CHARACTERS, "\n"),
        stderr=trim(without_paths(outcome.stderr), KEPT_CHARACTERS, "\n"),
        events=outcome.events,
    )


def without_paths(text: str) -> str:
    """Leave the part of each path that is the same on every machine."""
    environment = rf"{re.escape(str(cache.root()))}/environments/[^/]+/prefix/"
    text = re.sub(environment, "/", text)
    text = re.sub(
        r"""(?<![^\s"'(\[])/(?:[^\s"'()]{0,500}/)?lib(?:64)?/python3[.\d]*t?/(?:\w+-packages/)?""",
        "",
        text,
    )
    text = text.replace(f"{Path(__file__).parents[2]}/", "")
    return text if Path.home() == Path("/") else text.replace(f"{Path.home()}/", "~/")


def trim(text: str, kept: int, separator: str) -> str:
    """Both ends of `text`. The digest keeps outputs apart that differ only in the middle."""
    if len(text) <= kept:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    note = f"[{len(text) - kept:,} characters left out, digest {digest}]"
    return separator.join((text[: kept // 2], note, text[-kept // 2 :]))
