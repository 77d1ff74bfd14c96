"""Run scripts on builds of torch: plan the jobs, hand them out, and gather the results."""

import math
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from bugbook.errors import UsageError
from bugbook.files import prepare_folder
from bugbook.isolate.dry.runtime import MAX_GPUS
from bugbook.isolate.script import can_share_import
from bugbook.jobs import run_jobs
from bugbook.releases import cache, environments, index, versions
from bugbook.releases.batch import Batch, Build, Script, needs_cuda_build, run_batch
from bugbook.releases.result import Result, combine
from bugbook.releases.targets import Target

MAX_RUNS = 1000
_BATCH_SCRIPTS = 100  # so that progress shows, and a lost worker loses little
# A script that picks GPUs in one of these ways may use any of them, so it is given them all.
_CHOOSES_ITS_GPUS = re.compile(
    r"CUDA_VISIBLE_DEVICES|device_count|set_device|cuda\.device\(|[dD]ata_?[pP]arallel|distributed"
    r"""|cuda:\D|["']cuda["'], *(index=)?(\d|\w+\))|\.cuda\((?!\))|(\.to\(|device=)[1-9]"""
)


@dataclass(frozen=True)
class Options:
    dry_gpus: int = 0
    runs: int = 1
    seconds: float = 120
    memory_bytes: int | None = None  # by default, a share of what is free
    fresh: bool = False  # never share an import of torch
    workers: int | None = None  # by default, one per core
    scheduler: str | None = None


def run_matrix(
    targets: Sequence[Target],
    spec: str | None = None,
    pythons: Sequence[str] = (),
    options: Options | None = None,
) -> list[Result]:
    """One result for each target on each build: target by target, and then oldest release first.

    The builds are the releases in `spec` and then `pythons`, or with neither the running
    interpreter. Progress goes to stderr.
    """
    options = options or Options()
    _check(options)
    builds = _builds(spec, pythons, options)
    workers = options.workers or _cores()
    batches = list(plan(targets, builds, options, workers))
    if not options.scheduler:
        _announce_downloads(batches)
    cells: dict[tuple[int, Build], Result] = {}
    finished = run_jobs(run_batch, batches, workers=workers, scheduler=options.scheduler)
    total = len(targets) * len(builds) * options.runs
    with closing(finished), tqdm(total=total, unit="run", leave=False, disable=None) as progress:
        for batch, results in finished:
            for script, result in zip(batch.scripts, results, strict=True):
                key = (script.number, batch.build)
                cells[key] = combine([cells[key], result]) if key in cells else result
            progress.update(len(results))
    return [cells[number, build] for number in range(len(targets)) for build in builds]


def plan(
    targets: Sequence[Target], builds: Sequence[Build], options: Options, workers: int
) -> Iterator[Batch]:
    may_share = options.runs == 1 and not options.fresh and not options.dry_gpus
    together: list[Script] = []
    groups: list[tuple[tuple[Script, ...], int]] = []
    for number, target in enumerate(targets):
        script = Script(number, target.name, target.source, target.signature)
        if may_share and can_share_import(target.source):
            together.append(script)
        else:
            groups += [((script,), _gpus_wanted(target))] * options.runs
    # An import costs as much as tens of scripts, so they are split only to fill idle workers.
    parts = max(math.ceil(len(together) / _BATCH_SCRIPTS), workers // len(builds), 1)
    parts = min(parts, math.ceil(len(together) / 4))
    groups = [(tuple(together[start::parts]), 0) for start in range(parts)] + groups
    matrix = uuid.uuid4().hex
    for build in builds:
        for scripts, gpus in groups:
            yield Batch(
                matrix=matrix,
                build=build,
                scripts=scripts,
                gpus=gpus,
                dry_gpus=options.dry_gpus,
                seconds=options.seconds,
                memory_bytes=options.memory_bytes,
                neighbours=min(workers, len(groups) * len(builds)),
            )


def _check(options: Options) -> None:
    if options.runs > MAX_RUNS:
        raise UsageError(f"--runs can be at most {MAX_RUNS}, not {options.runs}.")
    if options.dry_gpus > MAX_GPUS:
        raise UsageError(f"--dry-gpus can be at most {MAX_GPUS}, not {options.dry_gpus}.")


def _builds(spec: str | None, pythons: Sequence[str], options: Options) -> list[Build]:
    pythons = list(dict.fromkeys(os.path.expanduser(name) for name in pythons))  # noqa: PTH111
    for python in pythons:
        if not python or not (options.scheduler or shutil.which(python)):
            hint = " Name the bin/python inside it." if python and Path(python).is_dir() else ""
            raise UsageError(f"--python {python!r} is not a program that can be run.{hint}")
    releases: list[str] = []
    if spec is not None:
        cache.limit()
        prepare_folder(cache.root())
        releases = versions.select(spec, index.published)
    builds = [Build(release=name) for name in releases] + [Build(python=name) for name in pythons]
    return builds or [Build()]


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


def _announce_downloads(batches: Sequence[Batch]) -> None:
    wanted = {(b.build.release, needs_cuda_build(b.gpus, b.dry_gpus)) for b in batches}
    missing = {name for name, cuda in wanted if name and not environments.cached(name, cuda)}
    if len(missing) > 1:
        environments.say(
            f"{len(missing)} releases are not in {cache.root()} yet. Each is a download of about "
            "0.3 GB from conda-forge, or 0.6 to 3 GB from PyPI."
        )
