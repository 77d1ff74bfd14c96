"""Get a user's examples into other processes, and gather how their cases ended."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import torch

from bugbook.hunt.cases import CPU, DRY
from bugbook.hunt.cases.literals import NoSource
from bugbook.hunt.detectors import DETECTORS
from bugbook.hunt.subjects import Subject
from bugbook.hunt.subjects.examples import Example
from bugbook.hunt.sweep import plan
from bugbook.hunt.sweep.forks import error_in_a_fork
from bugbook.hunt.sweep.handover import as_operator, as_pickle, without_source
from bugbook.hunt.sweep.messages import TRIED, OperatorResult, could_not_run
from bugbook.hunt.sweep.plan import Job, Operator, Task
from bugbook.hunt.sweep.recovery import probe_in_forks
from bugbook.hunt.sweep.workers import Results, first_fault, run_worker
from bugbook.process.jobs import run_jobs

_DRY_GPUS = 2
_COMPILING_SECONDS = 30  # the time for a case on a GPU, where a kernel may have to be built
_EXAMPLES_PER_WORKER = 6  # fewer are not worth another import of torch
NO_GRADIENTS = "its gradients, because a fork cannot run autograd after this process has"


def probe_examples(
    examples: Sequence[Example], detectors: Sequence[str], exact: bool = False
) -> dict[Example, Results]:
    """Probe each example in new processes, as source or as a pickle, or else in forks."""
    results_of: dict[Example, Results] = {}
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
        for example, its_results in _in_new_processes(operators, detectors, pickled).items():
            # It may rest on state that was not carried over, such as a registration.
            if (error := example_error(its_results)) is None:
                results_of[example] = its_results
                del left[example]
            else:
                left[example] = f"a copy in a new process fails with {error}"
        if any(map(first_fault, results_of.values())):
            return results_of
    for example, why in left.items():
        results_of[example] = [_in_forks(example, detectors, no_source[example], why)]
    return results_of


def _tasks(detectors: Iterable[str], device: str) -> list[Task]:
    tasks: list[Task] = []
    for name in detectors:
        one_is_enough = DETECTORS[name].gpus <= 1  # no other real GPU is ours to use
        tasks += plan.tasks_for([name], device if one_is_enough else CPU, _DRY_GPUS)
    return tasks


def _in_new_processes(
    operators: Mapping[Example, Operator], detectors: Sequence[str], twice: bool
) -> dict[Example, Results]:
    results_of: dict[Example, Results] = {example: [] for example in operators}
    for device in dict.fromkeys(example.device for example in operators):  # a GPU at a time
        tasks = _tasks(detectors, device)
        here = [example for example in operators if example.device == device]
        shares = list(_shares(here, [task for task in tasks if not task.obstacle]))
        jobs = [replace(job, operators=tuple(operators[e] for e in its)) for job, its in shares]
        for job, (_, share), results in zip(jobs, shares, _run_at_once(jobs, twice), strict=True):
            for example, result in zip(share, results, strict=False):  # a fault ends a job
                results_of[example].append((job, result))
        for example in here:
            results_of[example].append(_not_run(example.name, tasks))
        if any(map(first_fault, results_of.values())):
            break
    return results_of


def _run_at_once(jobs: Sequence[Job], twice: bool) -> list[list[OperatorResult]]:
    def work(number: int) -> list[OperatorResult]:  # two jobs may be equal
        return _twice(run_worker, jobs[number]) if twice else run_worker(jobs[number])

    with closing(run_jobs(work, range(len(jobs)), workers=len(jobs) or 1)) as finished:
        results = dict(finished)
    return [results[number] for number in range(len(jobs))]


def _shares(examples: list[Example], tasks: list[Task]) -> Iterator[tuple[Job, list[Example]]]:
    """Split the work by place, since Triton chooses once whether to compile or interpret."""
    for place in dict.fromkeys(task.place for task in tasks):
        job = Job(
            tuple(task for task in tasks if task.place == place),
            dry_gpus=_DRY_GPUS if place == DRY else 0,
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


def _twice(work: Callable[[Job], list[OperatorResult]], job: Job) -> list[OperatorResult]:
    """Confirm suspects by a second run, for operators that no script can hold."""
    results = work(job)
    if any(result.suspects for result in results) and not results[-1].fault:
        for result, again in zip(results, work(job), strict=False):
            for key, suspect in result.suspects.items():
                suspect.confirmed = key in again.suspects
            result.fault = again.fault
    return results


def _not_run(name: str, tasks: list[Task]) -> tuple[Job, OperatorResult]:
    result = OperatorResult(name, str(torch.__version__))
    for task in tasks:
        if task.obstacle:
            result.add(task.detector, could_not_run(task.obstacle))
    return Job(tuple(tasks)), result


def _in_forks(
    example: Example, detectors: Sequence[str], no_source: str, no_pickle: str
) -> tuple[Job, OperatorResult]:
    """Probe in forks of this process, which have the operator already, but only the CPU."""
    no_gpu = f"a GPU needs a new process, and the operator cannot be copied into one: {no_pickle}"
    tasks = [Task(n, DRY, no_gpu) if DETECTORS[n].gpus else Task(n, CPU) for n in detectors]
    job = Job(tuple(tasks), large_bytes=plan.large_budget())
    if error_in_a_fork(_backward_pass):
        reason = f"{NO_GRADIENTS}, and the operator cannot be copied: {no_pickle}"
        job = replace(job, gradient_obstacle=reason)
    call = without_source(example.call, no_source)
    subject = Subject(example.name, example.name, lambda: [call])
    return job, _twice(lambda job: list(probe_in_forks([subject], job)), job)[0]


def _backward_pass() -> None:
    with torch.inference_mode(False), torch.enable_grad():
        torch.ones((), device=CPU, requires_grad=True).backward()


def example_error(results: Results) -> str | None:
    """The error of an example that worked nowhere."""
    if any(result.statuses[status] for _, result in results for status in TRIED):
        return None
    return next(filter(None, (result.example_error for _, result in results)), None)
