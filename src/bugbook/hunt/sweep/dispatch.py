"""Get a user's examples into other processes, and gather how their cases ended."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import torch

from bugbook.hunt.cases import CPU, DRY
from bugbook.hunt.cases.literals import NoSource
from bugbook.hunt.detectors import DETECTORS
from bugbook.hunt.subjects import Subject
from bugbook.hunt.subjects.examples import Example
from bugbook.hunt.sweep import plan
from bugbook.hunt.sweep.handover import as_operator, as_pickle, without_source
from bugbook.hunt.sweep.launching import Message, run_worker
from bugbook.hunt.sweep.plan import Job, Operator, Task
from bugbook.hunt.sweep.supervisor import supervise
from bugbook.hunt.sweep.tally import Tally, suspect_key, was_tried
from bugbook.process.jobs import run_jobs
from bugbook.verdict.fork import error_in_a_fork

_DRY_GPUS = 2
_COMPILING_SECONDS = 30  # the time for a case on a GPU, where a kernel may have to be built
_EXAMPLES_PER_WORKER = 6  # fewer are not worth another import of torch
NO_GRADIENTS = "its gradients, because a fork cannot run autograd after this process has"

Run = tuple[Job | None, Message]  # a result, and the job to confirm it with if there can be one


def probe(
    examples: Sequence[Example], detectors: Sequence[str], exact: bool = False
) -> dict[Example, list[Run]]:
    """Each example goes to new processes as source, or else as a pickle, or else stays in forks."""
    runs: dict[Example, list[Run]] = {}
    left = dict.fromkeys(examples, "")  # each with why the last way did not work
    no_source: dict[Example, str] = {}
    for pickled in (False, True):
        operators = {}
        for example in left:
            try:
                if pickled:
                    no_source[example] = left[example]
                    call = without_source(example.call, no_source[example])
                    operators[example] = as_pickle(call, example.name, example.movable)
                else:
                    operator = as_operator(example.call, example.name, example.movable)
                    operators[example] = replace(operator, exact=exact)
            except NoSource as reason:
                left[example] = str(reason)
        for example, its_runs in _in_new_processes(operators, detectors, pickled).items():
            # It may rest on state that was not carried over, such as a registration.
            if (error := example_error(its_runs)) is None:
                runs[example] = its_runs
                del left[example]
            else:
                left[example] = f"a copy in a new process fails with {error}"
        if first_fault(runs):
            return runs
    for example, why in left.items():
        runs[example] = [_in_forks(example, detectors, no_source[example], why)]
    return runs


def _tasks(detectors: Iterable[str], device: str) -> list[Task]:
    tasks: list[Task] = []
    for name in detectors:
        one_is_enough = DETECTORS[name].gpus <= 1  # no other real GPU is ours to use
        tasks += plan.tasks_for([name], device if one_is_enough else CPU, _DRY_GPUS)
    return tasks


def _in_new_processes(
    operators: Mapping[Example, Operator], detectors: Sequence[str], twice: bool
) -> dict[Example, list[Run]]:
    runs: dict[Example, list[Run]] = {example: [] for example in operators}
    for device in dict.fromkeys(example.device for example in operators):  # a GPU at a time
        tasks = _tasks(detectors, device)
        here = [example for example in operators if example.device == device]
        shares = list(_shares(here, [task for task in tasks if not task.obstacle]))
        jobs = [replace(job, operators=tuple(operators[e] for e in its)) for job, its in shares]
        work = partial(_work, twice=twice)
        with closing(run_jobs(work, jobs, workers=len(jobs) or 1)) as finished:
            results = dict(finished)
        for job, (_, share) in zip(jobs, shares, strict=True):
            for example, result in zip(share, results[job], strict=False):  # a fault ends a job
                runs[example].append((None if twice else job, result))
        for example in here:
            runs[example].append((None, _not_run(example.name, tasks)))
        if first_fault(runs):
            break
    return runs


def _shares(examples: list[Example], tasks: list[Task]) -> Iterator[tuple[Job, list[Example]]]:
    """Each place has its own workers, since Triton chooses once whether to compile or interpret."""
    for place in dict.fromkeys(task.place for task in tasks):
        job = Job(
            tuple(task for task in tasks if task.place == place),
            dry_gpus=_DRY_GPUS * (place == DRY),
            dry_values=True,
            large_bytes=plan.large_budget(),
            env=(("TRITON_INTERPRET", str(int(place == CPU))),),
            stays_warm=True,
        )
        cores = plan.default_workers(task.detector for task in tasks)
        most = {CPU: cores, DRY: cores // 2}.get(place, 1)
        workers = max(1, min(most, len(examples) // _EXAMPLES_PER_WORKER))
        job = job if place == CPU else replace(job, seconds=_COMPILING_SECONDS)
        yield from ((job, examples[n::workers]) for n in range(workers))


def _work(job: Job, twice: bool) -> list[Message]:
    def once() -> list[Message]:
        return run_worker(job)[1:]

    return _twice(once) if twice else once()


def _twice(work: Callable[[], list[Message]]) -> list[Message]:
    """For operators that no script can hold: a second run must confirm their suspects."""
    results = work()
    if any(result["suspects"] for result in results) and not results[-1]["fault"]:
        for result, again in zip(results, work(), strict=False):
            result["seen_twice"] = list(map(suspect_key, again["suspects"]))
            result["fault"] = again["fault"]
    return results


def _not_run(name: str, tasks: list[Task]) -> Message:
    tally = Tally(tasks)
    for index, task in enumerate(tasks):
        if task.obstacle:
            tally.add({"task": index, "status": "could-not-run", "reason": task.obstacle})
    return tally.result(name)


def _in_forks(example: Example, detectors: Sequence[str], no_source: str, no_pickle: str) -> Run:
    """Forks have the operator already, but only the CPU."""
    no_gpu = f"a GPU needs a new process, and the operator cannot be copied into one: {no_pickle}"
    tasks = [Task(n, DRY, no_gpu) if DETECTORS[n].gpus else Task(n, CPU) for n in detectors]
    job = Job(tuple(tasks), large_bytes=plan.large_budget())
    if error_in_a_fork(_backward_pass):
        reason = f"{NO_GRADIENTS}, and the operator cannot be copied: {no_pickle}"
        job = replace(job, gradient_obstacle=reason)
    call = without_source(example.call, no_source)
    subject = Subject(example.name, example.name, lambda: [call])
    return None, _twice(lambda: list(supervise([subject], job)))[0]


def _backward_pass() -> None:
    with torch.inference_mode(False), torch.enable_grad():
        torch.ones((), device=CPU, requires_grad=True).backward()


def example_error(runs: list[Run]) -> str | None:
    """The error of an example that worked nowhere."""
    if any(was_tried(result) for _, result in runs):
        return None
    return next(filter(None, (result["example_error"] for _, result in runs)), None)


def first_fault(runs: Mapping[Example, list[Run]]) -> str | None:
    results = (result for its_runs in runs.values() for _, result in its_runs)
    return next((f"{its['op']}: {its['fault']}" for its in results if its["fault"]), None)
