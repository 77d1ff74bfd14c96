"""Apply the detectors to a user's own operators, each from an example call."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from bugbook.core.errors import UsageError
from bugbook.hunt.cases import Kind
from bugbook.hunt.cases.literals import exact_floats
from bugbook.hunt.findings.baseline import not_in
from bugbook.hunt.findings.records import Finding
from bugbook.hunt.findings.results import Findings
from bugbook.hunt.subjects.examples import Example, example_of
from bugbook.hunt.subjects.targets import examples_in
from bugbook.hunt.sweep import plan
from bugbook.hunt.sweep.examples import NO_GRADIENTS, example_error, probe_examples
from bugbook.hunt.sweep.sweeping import find
from bugbook.hunt.sweep.workers import Results, Workers
from bugbook.verdict.outcome import Evidence


def check(
    fn: Callable[..., Any], /, *args: Any, detectors: Iterable[str] | None = None, **kwargs: Any
) -> Findings:
    """Change the call `fn(*args, **kwargs)` in other processes, and return a list of findings.

    A real GPU is used only if the example's tensors are on one.
    """
    chosen = plan.choose_detectors(detectors)
    example = example_of(fn, args, kwargs)
    findings = _check([example], chosen)
    for failing in findings.failing_examples:
        error = failing.removeprefix(f"{example.name}: ")
        raise UsageError(f"the example call of {example.name} fails as it is: {error}")
    findings.title = example.name
    return _with_exact_values(findings, [example])


def assert_clean(
    fn: Callable[..., Any], /, *args: Any, detectors: Iterable[str] | None = None, **kwargs: Any
) -> None:
    """`check` for a test. It fails on any finding, and on what could not be checked."""
    __tracebackhide__ = True
    findings = check(fn, *args, detectors=detectors, **kwargs)
    if findings.why_it_fails():
        raise AssertionError(findings.to_text(repros=True))
    for detector, coverage in findings.coverage.items():
        gradients = [why for why in coverage.why_cases_could_not_run if NO_GRADIENTS in why]
        for reason in (*coverage.why_could_not_run, *gradients):
            warnings.warn(f"{detector} could not run on {findings.title}: {reason}", stacklevel=2)
    for finding in findings.unconfirmed:
        warnings.warn(f"seen once, but not in a fresh process: {finding.detail}", stacklevel=2)


def check_targets(
    targets: Sequence[str], detectors: Sequence[str], known: Sequence[Finding] = ()
) -> Findings:
    """Check the examples in files or modules. A `known` finding's script is not run again."""
    examples = examples_in(targets)
    return _with_exact_values(_check(examples, detectors, known), examples)


def _with_exact_values(findings: Findings, examples: Sequence[Example]) -> Findings:
    """A repro draws a long tensor at random. If it then passes, try one with the true values."""
    doubts = {(f.op, f.detector, f.cause) for f in not_in(findings.unconfirmed, findings)}
    again = [
        example
        for example in examples
        if any(op == example.name for op, _, _ in doubts)
        and any(tensor.numel() > exact_floats.get() for tensor in example.call.tensors)
    ]
    if findings.stopped or not again:
        return findings
    detectors = sorted({detector for _, detector, _ in doubts})
    second = _check(again, detectors, findings, exact=True)
    findings += [found for found in second if (found.op, found.detector, found.cause) in doubts]
    findings.sort(key=lambda found: found.rank)
    findings.unconfirmed, findings.stopped = not_in(findings.unconfirmed, findings), second.stopped
    return findings


def _check(
    examples: Sequence[Example],
    detectors: Sequence[str],
    known: Sequence[Finding] = (),
    exact: bool = False,
) -> Findings:
    failing: list[str] = []

    def probe() -> Results:
        results: Results = []
        for example, its_results in probe_examples(examples, detectors, exact).items():
            if error := example_error(its_results):
                failing.append(f"{example.name}: {error}")
            results += its_results
        _keep_one_suspect_a_fault(results, known)
        return results

    findings = find(probe, detectors, Workers(plan.default_workers(detectors)))
    findings.failing_examples = failing
    return findings


def _keep_one_suspect_a_fault(results: Results, known: Sequence[Finding]) -> None:
    """The CPU is better evidence, and several detectors may meet one error."""
    suspects = [(result, suspect) for _, result in results for suspect in result.suspects.values()]
    seen: set[object] = set()
    for result, suspect in sorted(suspects, key=lambda s: s[1].finding.evidence != Evidence.REAL):
        found = suspect.finding
        detector = None if found.kind == Kind.ERROR_ON_VALID else found.detector
        if (found.op, detector, found.cause) in seen:
            del result.suspects[suspect.key]
        elif not not_in([found], known):
            suspect.confirmed = True
        seen.add((found.op, detector, found.cause))
