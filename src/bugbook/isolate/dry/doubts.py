"""Withdraw any verdict that a dry GPU cannot support. docs/dry-gpus.md has the rules in a table."""

import re
from dataclasses import replace

from bugbook.core.reasons import Reason
from bugbook.core.records import Outcome, Symptom, Verdict
from bugbook.isolate.child import SCRIPT
from bugbook.isolate.dry.dependence import Script
from bugbook.isolate.dry.record import Record, is_gap

# The host code gives these whatever the values are.
_HOST_ERRORS = re.compile(r"INTERNAL ASSERT FAILED|to be on the same device")
_FRAME = re.compile(rf'File "(?:[^"]*/)?{re.escape(SCRIPT)}", line (\d+)')


def reconsider(outcome: Outcome, record: Record, source: str) -> Outcome:
    outcome, notes = replace(outcome, events=tuple(record.events)), record.notes
    if not outcome.torch:
        return outcome  # the script never began, and the verdict says so
    if "loaded" not in notes:
        return outcome.undecided(Reason.DRY_NOT_LOADED)
    if "unsupported" in notes or is_gap(outcome.message):
        lacking = notes.get("unsupported", "a part of CUDA that it used")
        return outcome.undecided(Reason.DRY_LACKS, lacking)
    if outcome.verdict is Verdict.CANNOT_RUN:
        return outcome
    if "cpu-failed" in notes:
        return outcome.undecided(Reason.DRY_CPU_FAILED, notes["cpu-failed"])
    doubt = _doubt(outcome, record, Script(source))
    return outcome.undecided(doubt) if doubt else outcome


def _doubt(outcome: Outcome, record: Record, script: Script) -> Reason | None:
    computing, passed = "computing" in record.notes, outcome.verdict is Verdict.ABSENT
    # A check of such values proves nothing by passing, either.
    if "unknown-read" in record.notes and (not passed or script.checks):
        return Reason.DRY_NOT_KEPT if computing else Reason.DRY_NOT_COMPUTED
    if not any(event.kind == "launch" for event in record.events):
        return None
    if outcome.symptom is Symptom.TIMEOUT and computing:
        return Reason.DRY_SLOW
    from_host = outcome.symptom is Symptom.EXCEPTION and _HOST_ERRORS.search(outcome.message)
    if outcome.symptom is Symptom.SIGNAL or from_host:
        return None

    # What decided the verdict: the statements in the traceback, or else any of the checks.
    lines = set() if passed else set(map(int, _FRAME.findall(outcome.stderr)))
    deciding = script.at(lines) if lines else script.checks
    if deciding & script.depending_on(script.clocks()):
        return Reason.DRY_TIMING
    if deciding & script.depending_on(script.expecting_a_fault()):
        return Reason.DRY_EXPECTS_FAULT
    reads = record.inexact_reads | (record.exact_reads if passed else set())
    if not deciding & script.depending_on(script.at(reads)):
        return None
    return Reason.DRY_CHECKS_VALUES if passed else Reason.DRY_INEXACT
