"""Run one job of the matrix, which may be on another machine."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bugbook.catalog.targets import Target, digest
from bugbook.core import host
from bugbook.core.markup import trim
from bugbook.core.privacy import without_paths
from bugbook.process.gpus import lease
from bugbook.releases import additions, cache, environments
from bugbook.releases.environments import Unavailable
from bugbook.releases.result import INSTALLED, Result
from bugbook.verdict.outcome import Outcome, Verdict
from bugbook.verdict.reasons import Reason
from bugbook.verdict.runner import Runner

KEPT_MESSAGE = 400
_MIN_MEMORY_SHARE = 4 * cache.GB

# Why a build could not be had, so that the other jobs of the same matrix do not try again.
_unavailable: dict[object, str] = {}


@dataclass(frozen=True)
class Build:
    """A release to install, an interpreter to use, or with neither the running one."""

    release: str | None = None
    python: str | None = None
    package: str = "torch"  # the one that the matrix varies
    package_version: str | None = None  # to install; by default, the one that is there

    @property
    def environment(self) -> str:
        if self.python:
            return environment_of(self.python)
        return "" if self.release or self.package_version else INSTALLED

    def __str__(self) -> str:
        return self.release or self.python or "installed"


@dataclass(frozen=True)
class MatrixJob:
    """Scripts to run on one build. If there are several, they share one import of torch."""

    matrix_id: str
    build: Build
    requirements: tuple[str, ...]  # to add to the build
    targets: dict[int, Target]  # by their places in the request
    gpus: int  # that its scripts want
    runner: Runner
    at_once: int  # how many jobs may be running on this machine

    @property
    def needs_cuda_build(self) -> bool:
        """Whether there is a GPU, real or dry, to justify the far larger CUDA build."""
        return bool(self.runner.dry_gpus or (self.gpus and shutil.which("nvidia-smi")))


def run_job(job: MatrixJob) -> list[Result]:
    """One result for each target, in order."""
    build = job.build
    blank = Result(
        Verdict.CANNOT_RUN,
        job.runner.evidence,
        torch=str(build),
        package=build.package,
        package_version=build.package_version or "",
        environment=build.environment,
        processor=host.processor_name(),
    )
    try:
        with (
            _interpreter(job) as (python, name),  # first, so that no GPU waits for a download
            lease(0 if job.runner.dry_gpus else job.gpus) as env,
        ):
            if build.package != "torch":
                blank = replace(blank, package_version=additions.version(python, build.package))
            free = host.usable_memory()
            share = min(max(free // job.at_once, _MIN_MEMORY_SHARE), free)
            memory = job.runner.memory_bytes or share
            outcomes = _outcomes(
                job, replace(job.runner, python=python, memory_bytes=memory, env=env)
            )
            results = [_result(replace(blank, build=name), outcome) for outcome in outcomes]
    except Unavailable as why:
        results = [blank.undecided(Reason.UNAVAILABLE, without_paths(str(why)))] * len(job.targets)
    names = (target.name for target in job.targets.values())
    return [replace(result, target=name) for name, result in zip(names, results, strict=True)]


def environment_of(python: str) -> str:
    """A digest that names an interpreter. `python` and `python3` in one folder share it."""
    path = Path(shutil.which(python) or python).absolute()
    return digest(f"{path.parent} {path.resolve()}")[:8]


@contextmanager
def _interpreter(job: MatrixJob) -> Iterator[tuple[Path, str]]:
    key = (job.matrix_id, job.build, job.requirements, job.needs_cuda_build)
    if key in _unavailable:
        raise Unavailable(_unavailable[key])
    with ExitStack() as held:
        try:
            yield _provide(job, held, job.needs_cuda_build)
        except Unavailable as why:
            _unavailable[key] = str(why)
            raise


def _provide(job: MatrixJob, held: ExitStack, cuda: bool) -> tuple[Path, str]:
    if job.build.release:
        base = held.enter_context(environments.provide(job.build.release, cuda))
        python, name = base.python, base.build
    elif found := shutil.which(job.build.python or sys.executable):
        python, name = Path(found).absolute(), str(job.build)  # resolving would leave a venv
    else:
        raise Unavailable(f"this worker has no interpreter {job.build.python}")
    if not job.requirements:
        return python, name
    added = held.enter_context(additions.provide(python, job.requirements))
    if job.build.release and not cuda and additions.links_to_torch(added):
        return _provide(job, held, cuda=True)  # such a wheel fits PyPI's torch, not conda-forge's
    return added.python, f"{name} {added.build}"


def _outcomes(job: MatrixJob, runner: Runner) -> list[Outcome]:
    try:
        with runner.sharing_import() as shared:
            return list(map(shared if len(job.targets) > 1 else runner.run, job.targets.values()))
    except OSError as error:
        if str(error.filename) != str(runner.python):
            raise
        raise Unavailable(f"the interpreter does not start ({error.strerror})") from error


def _result(blank: Result, outcome: Outcome) -> Result:
    outcome = outcome.with_text(lambda text: trim(without_paths(text)))
    message = trim(outcome.message, KEPT_MESSAGE, " ")
    outcome = replace(outcome, torch=outcome.torch or blank.torch, message=message)
    return replace(
        blank, **vars(outcome), failures=int(bool(outcome.symptom)), runs=1, observed=True
    )
