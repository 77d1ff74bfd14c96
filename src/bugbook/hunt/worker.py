"""The process that does a job: `python -m bugbook.hunt.worker JOB_FILE`. It prints JSON lines."""

import ctypes
import gc
import json
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from bugbook.errors import UsageError
from bugbook.hunt import opinfo
from bugbook.hunt.calls import Call
from bugbook.hunt.plan import DRY, Job, Operator
from bugbook.hunt.probing import Message, Subject
from bugbook.hunt.supervisor import supervise


def work(job: Job, folder: Path) -> Iterator[Message]:
    torch.set_num_threads(1)  # a process that has used more cannot be forked
    if job.on_real_gpu:
        _require_gpu(job.tasks[0].place)
    if job.operators:
        subjects = [Subject(o.name, o.name, partial(_calls, o, folder)) for o in job.operators]
    else:
        subjects = opinfo.subjects(job.ops)
    yield {"total": len(subjects), "torch": str(torch.__version__)}
    first, step = job.shard
    mine = [subject for subject in subjects[first::step] if subject.label not in job.done]
    if len(mine) > 1 or any("torch.library" in o.definitions for o in job.operators):
        _import_what_forks_would()
    if (
        not job.operators
        and not job.ops
        and any(task.place == DRY and not task.obstacle for task in job.tasks)
    ):
        with suppress(OSError):  # torch loads this large library on first use, in every fork
            ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cuda_linalg.so"))
    gc.freeze()  # or each fork's first collection would copy every page
    yield from supervise(mine, job)


def _require_gpu(place: str) -> None:
    # Ask in a fork, because a process that has started CUDA cannot give it to its forks.
    if (pid := os.fork()) == 0:
        os._exit(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    count = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if int(place.partition(":")[2]) >= count:
        raise UsageError(f"there is no {place}: torch sees {count} GPUs. Try --dry-gpus 2.")


def _import_what_forks_would() -> None:
    with mock.patch("torch.cuda.is_available", return_value=False):
        import torch._dynamo

        torch.testing.assert_close(torch.zeros(1), torch.zeros(1))


def _calls(operator: Operator, folder: Path) -> list[Call]:
    # In a file, because Triton and tracebacks read a function's source from there.
    path = folder / f"operator_{abs(hash(operator))}.py"
    source = f"import torch\n{operator.definitions}\n{operator.example}\n"
    path.write_text(source, encoding="utf-8")
    module = sys.modules[path.stem] = type(sys)(path.stem)
    names: dict[str, Any] = vars(module)
    exec(compile(source, path, "exec"), names)
    function = eval(operator.expression, names)
    args, kwargs = names["bugbook_example"]
    return [Call(function, args, kwargs, operator.expression, operator.definitions)]


def main(job_file: Path) -> None:
    try:
        for message in work(pickle.loads(job_file.read_bytes()), job_file.parent):
            print(f"\n{json.dumps({'bugbook': message})}", flush=True)
    except UsageError as error:
        print(f"\n{json.dumps({'bugbook': {'refusal': str(error)}})}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
