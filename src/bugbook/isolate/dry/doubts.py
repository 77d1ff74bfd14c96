"""Withdraw any verdict that a dry GPU cannot support. docs/dry-gpus.md has the rules in a table."""

import re
from dataclasses import replace

from bugbook.isolate.child import SCRIPT
from bugbook.isolate.dry.dependence import Script
from bugbook.isolate.dry.record import Record, is_gap
from bugbook.model import Outcome, Symptom, Verdict

# The host code gives these whatever the values are.
_HOST_ERRORS = re.compile(r"INTERNAL ASSERT FAILED|to be on the same device")
_FRAME = re.compile(rf'File "(?:[^"]*/)?{re.escape(SCRIPT)}", line (\d+)')
_NO_KERNEL = "and dry GPUs run no kernel"


def reconsider(outcome: Outcome, record: Record, source: str) -> Outcome:
    outcome = replace(outcome, events=tuple(record.events))
    doubt = _doubt(outcome, record, Script(source))
    if doubt is None:
        return outcome
    detail = f"{doubt} ({outcome.detail})"
    return replace(outcome, verdict=Verdict.CANNOT_RUN, symptom=None, detail=detail)


def _doubt(outcome: Outcome, record: Record, script: Script) -> str | None:
    notes, passed = record.notes, outcome.verdict is Verdict.ABSENT
    if outcome.torch is None:
        return None  # the script never began, and the verdict says so
    if "loaded" not in notes:
        return "the dry GPU runtime could not be loaded"
    if "unsupported" in notes or is_gap(outcome.detail):
        return f"dry GPUs lack {notes.get('unsupported', 'a part of CUDA that it used')}"
    if outcome.verdict is Verdict.CANNOT_RUN:
        return None
    if "cpu-failed" in notes:
        return f"a CPU kernel failed in a CUDA kernel's place: {notes['cpu-failed']}"
    # A check of such values proves nothing by passing, either.
    if "unknown-read" in notes and (not passed or script.checks):
        if "computing" in notes:
            return "it read a tensor whose values dry GPUs did not keep"
        return f"it read values that a kernel should have computed, {_NO_KERNEL}"
    if not any(event.kind == "launch" for event in record.events):
        return None
    if outcome.symptom is Symptom.TIMEOUT and "computing" in notes:
        return "it ran out of time, and the CPU computes far more slowly than a GPU"
    if outcome.symptom is Symptom.SIGNAL or _is_host_error(outcome):
        return None

    # What decided the verdict: the statements in the traceback, or else any of the checks.
    lines = set() if passed else set(map(int, _FRAME.findall(outcome.stderr)))
    deciding = script.at(lines) if lines else script.checks
    if deciding & script.depending_on(script.clocks()):
        return f"its verdict may rest on timing, {_NO_KERNEL}"
    if deciding & script.depending_on(script.expecting_a_fault()):
        return f"it may expect a kernel to fail, {_NO_KERNEL}"
    reads = record.inexact_reads | (record.exact_reads if passed else set())
    if not deciding & script.depending_on(script.at(reads)):
        return None
    if passed:
        return f"its check of computed values passed, but the CPU computed them, {_NO_KERNEL}"
    return (
        "its failure may rest on rounding or on random numbers, and a GPU's differ from the CPU's"
    )


def _is_host_error(outcome: Outcome) -> bool:
    return outcome.symptom is Symptom.EXCEPTION and _HOST_ERRORS.search(outcome.detail) is not None
