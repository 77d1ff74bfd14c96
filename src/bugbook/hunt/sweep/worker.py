"""The process that does jobs, each from a pickled file that stdin names, and prints JSON lines."""

import ast
import gc
import importlib
import json
import os
import pickle
import select
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import torch

from bugbook.core.errors import UsageError
from bugbook.hunt.subjects import Subject, databases
from bugbook.hunt.sweep.handover import load
from bugbook.hunt.sweep.plan import WARM_SECONDS, Job, Operator
from bugbook.hunt.sweep.supervisor import supervise
from bugbook.verdict.fork import Message, driver_untouched, error_in_a_fork
from bugbook.verdict.obstacles import broken_gpu


def work(job: Job, folder: Path) -> Iterator[Message]:
    if job.gpu and (obstacle := _gpu_obstacle(job.gpu)):
        if not job.operators:
            raise UsageError(f"{obstacle}. Try --dry-gpus 2.")
        job = replace(job, tasks=tuple(replace(task, obstacle=obstacle) for task in job.tasks))
    if job.operators:
        subjects = [_subject(operator, folder) for operator in job.operators]
    else:
        subjects = databases.subjects(job.ops)
    yield {"total": len(subjects), "torch": str(torch.__version__)}
    first, step = job.shard
    mine = [subject for subject in subjects[first::step] if subject.label not in job.done]
    if len(mine) > 1:
        _import_what_forks_would()
        _import_libraries(job)
    gc.freeze()  # or each fork's first collection would copy every page
    gc.enable()
    yield from supervise(mine, job)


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


def _import_what_forks_would() -> None:
    with driver_untouched():
        import torch._dynamo

        torch.testing.assert_close(torch.zeros(1), torch.zeros(1))


def _import_libraries(job: Job) -> None:
    """Those of the user's operators, unless that would crash or start CUDA's driver."""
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


def _say(message: Message) -> None:
    print(f"\n{json.dumps({'bugbook': message})}", flush=True)


def _do(job: Job, folder: Path) -> NoReturn:
    try:
        os.chdir(folder)
        importlib.invalidate_caches()
        for message in work(job, folder):
            _say(message)
    except UsageError as error:
        _say({"refusal": str(error)})
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # unloading torch and OpInfo takes a second


def main() -> None:
    torch.set_num_threads(1)  # a process that has used more cannot be forked
    while select.select([sys.stdin], [], [], 2 * WARM_SECONDS)[0] and (
        line := sys.stdin.readline()
    ):
        job_file, *sys.path[:] = json.loads(line)
        path = Path(job_file)
        job = pickle.loads(path.read_bytes())
        if not job.stays_warm:
            _do(job, path.parent)
        _import_what_forks_would()
        if (pid := os.fork()) == 0:  # so that the next job finds nothing of this one's
            _do(job, path.parent)
        _say({"exit": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])})
    os._exit(0)
