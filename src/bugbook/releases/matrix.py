"""Run scripts on builds of torch: plan the jobs, hand them out, and gather the results."""

import math
import os
import re
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from tqdm import tqdm

from bugbook.catalog.targets import Target
from bugbook.core.errors import UsageError
from bugbook.core.files import prepare_folder
from bugbook.core.progress import say
from bugbook.process.jobs import run_jobs
from bugbook.releases import cache, environments, index, versions
from bugbook.releases.job import Build, MatrixJob, run_job
from bugbook.releases.result import Result, combine
from bugbook.verdict.interpreter import find_python
from bugbook.verdict.judge import compare_builds
from bugbook.verdict.runner import Runner

MAX_RUNS = 1000
_SCRIPTS_PER_JOB = 100  # so that progress shows, and a lost worker loses little
# A script that picks GPUs in one of these ways may use any of them, so it is given them all.
_CHOOSES_ITS_GPUS = re.compile(
    r"CUDA_VISIBLE_DEVICES|device_count|set_device|cuda\.device\(|[dD]ata_?[pP]arallel|distributed"
    r"""|cuda:\D|["']cuda["'], *(index=)?(\d|\w+\))|\.cuda\((?!\))|(\.to\(|device=)[1-9]"""
)


@dataclass(frozen=True)
class Options:
    runner: Runner = field(default_factory=Runner)
    runs: int = 1
    fresh: bool = False  # never share an import of torch
    requirements: Sequence[str] = ()  # to add to every build
    workers: int | None = None  # by default, one per core
    scheduler: str | None = None


def builds_for(
    spec: str | None, pythons: Sequence[str] = (), package: str | None = None, local: bool = True
) -> list[Build]:
    """The releases in `spec` and then `pythons`, or with neither the running interpreter.

    `package` is NAME==SPEC for versions to add to one of those, or NAME for the one that each has.
    """
    name, wanted = _parse_package(package)
    if name == "torch" and wanted:
        if spec is not None:
            raise UsageError("--package torch==SPEC and --torch say the same. Give one.")
        spec, wanted = wanted, None
    pythons = list(dict.fromkeys(os.path.expanduser(name) for name in pythons))  # noqa: PTH111
    for python in pythons:
        if local or not python:  # a cluster's interpreters are not this machine's
            find_python(python)
    if spec is not None or wanted:
        cache.limit()
        prepare_folder(cache.root())
    releases = [] if spec is None else versions.select(spec, index.published)
    builds = [Build(release=one) for one in releases] + [Build(python=one) for one in pythons]
    builds = [replace(build, package=name) for build in builds or [Build()]]
    if not wanted:
        return builds
    if len(builds) > 1:
        raise UsageError(f"--package varies {name} alone, so name at most one build of torch.")
    chosen = versions.select(wanted, lambda: index.versions_of(name), name)
    return [replace(builds[0], package_version=version) for version in chosen]


def run_matrix(
    targets: Sequence[Target], builds: Sequence[Build], options: Options
) -> list[list[Result]]:
    """For each target, its result on each build. Progress goes to stderr."""
    if options.runs > MAX_RUNS:
        raise UsageError(f"--runs can be at most {MAX_RUNS}, not {options.runs}.")
    workers = options.workers or _cores()
    jobs = list(plan(targets, builds, options, workers))
    if not options.scheduler:
        _announce_downloads(jobs)
    cells: dict[tuple[int, Build], Result] = {}
    finished = run_jobs(run_job, jobs, workers=workers, scheduler=options.scheduler)
    total = len(targets) * len(builds) * options.runs
    with closing(finished), tqdm(total=total, unit="run", leave=False, disable=None) as progress:
        for job, results in finished:
            for number, result in zip(job.targets, results, strict=True):
                key = (number, job.build)
                cells[key] = combine([cells[key], result]) if key in cells else result
            progress.update(len(results))
    rows = ([cells[number, build] for build in builds] for number in range(len(targets)))
    return [compare_builds(row) for row in rows]


def plan(
    targets: Sequence[Target], builds: Sequence[Build], options: Options, workers: int
) -> Iterator[MatrixJob]:
    """The jobs of a matrix. Scripts that can share an import of torch go in one job."""
    may_share = options.runs == 1 and not options.fresh
    together: list[tuple[int, Target]] = []
    groups: list[dict[int, Target]] = []
    for number, target in enumerate(targets):
        if may_share and options.runner.can_fork(target) and not _packages_of(target):
            together.append((number, target))
        else:
            groups += [{number: target}] * options.runs
    # An import costs as much as tens of scripts, so they are split only to fill idle workers.
    parts = max(math.ceil(len(together) / _SCRIPTS_PER_JOB), workers // len(builds), 1)
    parts = min(parts, math.ceil(len(together) / 4))
    groups = [dict(together[start::parts]) for start in range(parts)] + groups
    matrix_id, at_once = uuid.uuid4().hex, min(workers, len(groups) * len(builds))
    for build in builds:
        for group in groups:
            first = next(iter(group.values()))
            requirements = _requirements(build, options.requirements, _packages_of(first))
            gpus = _gpus_wanted(first) if len(group) == 1 else 0
            yield MatrixJob(matrix_id, build, requirements, group, gpus, options.runner, at_once)


def _parse_package(package: str | None) -> tuple[str, str | None]:
    if package is None:
        return "torch", None
    found = re.fullmatch(r"\s*([A-Za-z\d][\w.-]*)\s*(?:==\s*(\S.*))?", package)
    if not found:
        raise UsageError(f"--package {package!r} is not NAME==SPEC, such as einops==0.6..0.8.")
    return canonicalize_name(found[1]), found[2]


def _packages_of(target: Target) -> tuple[str, ...]:
    return target.bug.packages if target.bug else ()


def _requirements(build: Build, asked: Sequence[str], declared: Sequence[str]) -> tuple[str, ...]:
    """What to add to `build`. bug.toml's packages count only if something is installed anyway."""
    installs = build.release or build.package_version or asked
    chosen = {_name_in(text): text for text in declared if installs}
    for text in asked:
        if _name_in(text) in ("torch", build.package_version and build.package):
            raise UsageError(f"--with cannot choose {text!r}: that is for --torch or --package.")
        chosen[_name_in(text)] = text
    if build.package_version:
        chosen[build.package] = f"{build.package}=={build.package_version}"
    return tuple(text.strip() for name, text in chosen.items() if name != "torch")


def _name_in(requirement: str) -> str:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement as error:
        raise UsageError(
            f"{requirement!r} is not a requirement, such as torchvision or 'numpy<2'."
        ) from error


def _gpus_wanted(target: Target) -> int:
    if not re.search("cuda|accelerator", target.source, re.IGNORECASE):
        return 0
    if target.bug and target.bug.gpus and target.path == target.bug.repro:
        return target.bug.gpus
    if _CHOOSES_ITS_GPUS.search(target.source):
        return sys.maxsize
    return 1 + max(map(int, re.findall(r"cuda:(\d{1,3})", target.source)), default=0)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _announce_downloads(jobs: Sequence[MatrixJob]) -> None:
    wanted = {(job.build.release, job.needs_cuda_build) for job in jobs}
    missing = {name for name, cuda in wanted if name and not environments.cached(name, cuda)}
    if len(missing) > 1:
        say(
            f"{len(missing)} releases are not in {cache.root()} yet. Each is a download of about "
            "0.3 GB from conda-forge, or 0.6 to 3 GB from PyPI."
        )
