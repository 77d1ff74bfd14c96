"""Withdraw any verdict that a dry GPU cannot support. docs/dry-gpus.md has the rules in a table."""

import re
from dataclasses import replace

from bugbook.catalog.records import Repro, Symptom
from bugbook.drygpu.record import Record, is_gap
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.reasons import Reason
from bugbook.verdict.script import Script

# The host code gives the first whatever the values are, and a kernel may cause the second.
_HOST_ERRORS = re.compile(r"INTERNAL ASSERT FAILED|to be on the same device")
_KERNEL_ERRORS = re.compile(
    r"(?i)CUDA.{1,2}error|cu(blas|dnn|solver|sparse|fft)|nccl|triton|memory"
)


def reconsider(outcome: Outcome, record: Record, repro: Repro, *, checked: bool) -> Outcome:
    """`checked` says whether one of the script's checks passed or failed."""
    outcome = replace(outcome, evidence=Evidence.DRY_GPU, events=tuple(record.events))
    notes = record.notes
    if not outcome.torch:
        return outcome  # the script never began, and the verdict says so
    if "loaded" not in notes:
        return outcome.undecided(Reason.DRY_NOT_LOADED)
    if "unsupported" in notes or is_gap(outcome.message):
        lacking = notes.get("unsupported", "a part of CUDA that it used")
        return outcome.undecided(Reason.DRY_LACKS, lacking)
    if outcome.verdict is Verdict.CANNOT_RUN and outcome.reason is not Reason.UNCLAIMED:
        return outcome
    if "cpu-failed" in notes:
        return outcome.undecided(Reason.DRY_CPU_FAILED, notes["cpu-failed"])
    doubt = _doubt(outcome, record, repro, checked)
    return outcome.undecided(doubt) if doubt else outcome


def _doubt(outcome: Outcome, record: Record, repro: Repro, checked: bool) -> Reason | None:
    notes, signature, script = record.notes, repro.signature, Script.of(repro.source)
    passed = outcome.verdict is Verdict.ABSENT
    if "unknown-read" in notes and (checked or not passed):
        return Reason.DRY_NOT_KEPT if "computing" in notes else Reason.DRY_NOT_COMPUTED
    if not any(event.kind == "launch" for event in record.events):
        return None
    if outcome.symptom is Symptom.TIMEOUT and "computing" in notes:
        return Reason.DRY_SLOW
    if checked and script.reads_a_clock:
        return Reason.DRY_TIMING
    if checked and script.waits_for_a_fault:
        return Reason.DRY_EXPECTS_FAULT
    if passed:
        if checked and ("exact-read" in notes or "inexact-read" in notes):
            return Reason.DRY_CHECKS_VALUES
        # A clean end clears only an error that is known to come from the host.
        of_the_host = signature.pattern and not _KERNEL_ERRORS.search(signature.pattern)
        of_the_host = of_the_host and Symptom.SIGNAL not in signature.symptoms
        needs_a_kernel = signature.is_cleared_by_a_clean_end and not of_the_host
        return Reason.DRY_EXPECTS_FAULT if needs_a_kernel and not checked else None
    is_named = signature.pattern and outcome.symptom is Symptom.EXCEPTION and not checked
    if outcome.symptom is Symptom.SIGNAL or is_named or _HOST_ERRORS.search(outcome.message):
        return None
    return Reason.DRY_INEXACT if "inexact-read" in notes else None
