"""Apply the detectors to a user's own operators, each from an example call."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from bugbook.core.errors import UsageError
from bugbook.hunt.cases import Kind
from bugbook.hunt.cases.literals import exact_floats
from bugbook.hunt.findings.baseline import not_in
from bugbook.hunt.findings.records import Finding
from bugbook.hunt.findings.report import Findings
from bugbook.hunt.subjects.examples import Example, example_of
from bugbook.hunt.subjects.targets import examples_in
from bugbook.hunt.sweep import plan, sweeping
from bugbook.hunt.sweep.dispatch import NO_GRADIENTS, Run, example_error, first_fault, probe
from bugbook.hunt.sweep.journal import Journal
from bugbook.hunt.sweep.launching import Retrial
from bugbook.hunt.sweep.plan import Job
from bugbook.verdict.outcome import Evidence


def check(
    fn: Callable[..., Any], /, *args: Any, detectors: Iterable[str] | None = None, **kwargs: Any
) -> Findings:
    """Change the call `fn(*args, **kwargs)` in other processes, and return a list of findings.

    A real GPU is used only if the example's tensors are on one.
    """
    chosen = plan.choose_detectors(detectors)
    example = example_of(fn, args, kwargs)
    runs = probe([example], chosen)
    if (error := example_error(runs[example])) is not None:
        raise UsageError(f"the example call of {example.name} fails as it is: {error}")
    return _with_exact_values(_report(example.name, chosen, runs), [example])


def assert_clean(
    fn: Callable[..., Any], /, *args: Any, detectors: Iterable[str] | None = None, **kwargs: Any
) -> None:
    """`check` for a test. It fails on any finding, and on what could not be checked."""
    __tracebackhide__ = True
    report = check(fn, *args, detectors=detectors, **kwargs)
    if report.why_it_fails():
        raise AssertionError(report.to_text(repros=True))
    for detector, coverage in report.coverage.items():
        gradients = [why for why in coverage.why_cases_could_not_run if NO_GRADIENTS in why]
        for reason in (*coverage.why_could_not_run, *gradients):
            warnings.warn(f"{detector} could not run on {report.title}: {reason}", stacklevel=2)
    for finding in report.unconfirmed:
        warnings.warn(f"seen once, but not in a fresh process: {finding.detail}", stacklevel=2)


def check_targets(
    targets: Sequence[str], detectors: Sequence[str], known: Sequence[Finding] = ()
) -> Findings:
    """A failure that is `known` has been confirmed before, so its script is not run again."""
    examples = examples_in(targets)
    count = len({example.name for example in examples})
    title = f"{count} operator{'s' * (count != 1)}"
    return _with_exact_values(
        _report(title, detectors, probe(examples, detectors), known), examples
    )


def _with_exact_values(report: Findings, examples: Sequence[Example]) -> Findings:
    """A repro draws a long tensor at random. If it then passes, try one with the true values."""
    doubts = {(f.op, f.detector, f.cause) for f in not_in(report.unconfirmed, report)}
    again = [
        example
        for example in examples
        if any(op == example.name for op, _, _ in doubts)
        and any(tensor.numel() > exact_floats.get() for tensor in example.call.tensors)
    ]
    if report.stopped or not again:
        return report
    detectors = sorted({detector for _, detector, _ in doubts})
    second = _report(report.title, detectors, probe(again, detectors, exact=True), report)
    report += [found for found in second if (found.op, found.detector, found.cause) in doubts]
    report.sort(key=lambda found: found.rank)
    report.unconfirmed, report.stopped = not_in(report.unconfirmed, report), second.stopped
    return report


def _report(
    title: str,
    detectors: Sequence[str],
    runs: Mapping[Example, list[Run]],
    known: Sequence[Finding] = (),
) -> Findings:
    journal = Journal(None, Job(()))
    retrials: dict[str, Retrial] = {}
    endings: dict[str, list[Any]] = {}
    failing = []
    for example, its_runs in runs.items():
        if error := example_error(its_runs):
            failing.append(f"{example.name}: {error}")
        for job, result in its_runs:
            endings.setdefault(example.name, []).extend(result["endings"])
            for key, retrial in sweeping.retrials_of(job or Job(()), [result]).items():
                if retrials.setdefault(key, retrial) is retrial and job is None:
                    journal.add({"suspect": key, "confirmed": key in result.get("seen_twice", ())})
    for name, its_endings in endings.items():
        journal.add({"op": name, "endings": its_endings})
    retrials = _distinct(retrials)
    for key, retrial in retrials.items():
        if not not_in([retrial.finding], known):
            journal.add({"suspect": key, "confirmed": True})
    stopped = first_fault(runs) or sweeping.confirm(
        retrials, journal, plan.default_workers(detectors)
    )
    report = sweeping.assemble(title, str(torch.__version__), detectors, journal, retrials, stopped)
    report.failing_examples = failing
    return report


def _distinct(retrials: Mapping[str, Retrial]) -> dict[str, Retrial]:
    """One for each fault. The CPU is better evidence, and several detectors may meet one error."""
    first: dict[object, str] = {}
    for key in sorted(retrials, key=lambda key: retrials[key].finding.evidence != Evidence.REAL):
        found = retrials[key].finding
        detector = None if found.kind == Kind.ERROR_ON_VALID else found.detector
        first.setdefault((found.op, detector, found.cause), key)
    return {key: retrials[key] for key in first.values()}
