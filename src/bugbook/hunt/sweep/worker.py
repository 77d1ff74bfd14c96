"""What a fork of the fork server does for the hunt: one job, from a pickled file."""

import ast
import gc
import importlib
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from bugbook.core.errors import UsageError
from bugbook.hunt.subjects import Subject, databases
from bugbook.hunt.subjects.cuda_driver import driver_untouched
from bugbook.hunt.sweep.forks import error_in_a_fork
from bugbook.hunt.sweep.handover import load
from bugbook.hunt.sweep.messages import Refusal, Started, WorkerMessage
from bugbook.hunt.sweep.plan import Job, Operator
from bugbook.hunt.sweep.recovery import probe_in_forks
from bugbook.process import channel
from bugbook.verdict.obstacles import broken_gpu


def main(job_file: str, path: list[str]) -> None:
    """`path` is the caller's sys.path, which a warm server may not have been started with."""
    torch.set_num_threads(1)  # a process that has used more cannot be forked
    sys.path[:], folder = path, Path(job_file).parent
    os.chdir(folder)
    importlib.invalidate_caches()
    try:
        for message in _work(pickle.loads(Path(job_file).read_bytes()), folder):
            channel.send(**message.to_json())
    except UsageError as error:
        channel.send(**Refusal(str(error)).to_json())


def preload() -> None:
    """Import once what each fork would import by itself."""
    torch.set_num_threads(1)
    with driver_untouched():
        importlib.import_module("torch._dynamo")
        torch.testing.assert_close(torch.zeros(1), torch.zeros(1))


def _work(job: Job, folder: Path) -> Iterator[WorkerMessage]:
    if job.gpu and (obstacle := _gpu_obstacle(job.gpu)):
        if not job.operators:
            raise UsageError(f"{obstacle}. Try --dry-gpus 2.")
        job = replace(job, tasks=tuple(replace(task, obstacle=obstacle) for task in job.tasks))
    if job.operators:
        subjects = [_subject(operator, folder) for operator in job.operators]
    else:
        subjects = databases.subjects(job.ops)
    yield Started(len(subjects))
    first, step = job.shard
    mine = [subject for subject in subjects[first::step] if subject.label not in job.done]
    if len(mine) > 1:
        preload()
        _import_libraries(job)
    gc.freeze()  # or each fork's first collection would copy every page
    gc.enable()
    yield from probe_in_forks(mine, job)


def _gpu_obstacle(place: str) -> str | None:
    def launch() -> None:
        torch.cuda.init()
        if int(place.partition(":")[2]) >= torch.cuda.device_count():
            raise UsageError(f"torch sees {torch.cuda.device_count()} GPUs")
        torch.cuda.set_device(place)
        torch.ones(1, device=place)

    # In a fork, because a process that has started CUDA cannot give it to its forks.
    if (error := error_in_a_fork(launch)) is None:
        return None
    broken = broken_gpu(error)
    why = broken.words() if broken else error.splitlines()[0].partition(". ")[0].removesuffix(".")
    return f"{place} cannot be used: {why}"


def _import_libraries(job: Job) -> None:
    """Import what the user's operators do, unless that would crash or start CUDA's driver."""
    trees = (ast.parse(operator.definitions) for operator in job.operators)
    nodes = (node for tree in trees for node in tree.body)
    lines = dict.fromkeys(ast.unparse(n) for n in nodes if type(n) in (ast.Import, ast.ImportFrom))

    def run() -> None:
        for line in lines:
            with suppress(Exception):  # the operator that needs it will say so
                exec(line, {})

    def rehearse() -> None:
        run()
        if (job.gpu or job.dry_gpus) and (error := error_in_a_fork(torch.cuda.init)):
            raise RuntimeError(error)

    if lines and error_in_a_fork(rehearse) is None:
        run()


def _subject(operator: Operator, folder: Path) -> Subject:
    name = operator.name
    return Subject(name, name, lambda: [load(operator, folder)], movable=operator.movable)
