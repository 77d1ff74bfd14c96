"""Withdraw any verdict that a dry GPU cannot support. docs/dry-gpus.md has the rules in a table."""

import re
from dataclasses import replace

from bugbook.catalog.records import Repro, Signature, Symptom
from bugbook.drygpu import DryRecord, is_unsupported
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.reasons import Reason
from bugbook.verdict.script import Script

# The host code raises these whatever the values are.
_HOST_ERRORS = re.compile(r"INTERNAL ASSERT FAILED|to be on the same device")
# A kernel may cause these.
_KERNEL_ERRORS = re.compile(
    r"(?i)CUDA.{1,2}error|cu(blas|dnn|solver|sparse|fft)|nccl|triton|memory"
)


def apply(outcome: Outcome, record: DryRecord, repro: Repro, *, checked: bool) -> Outcome:
    """Mark the outcome as a dry GPU's, and withdraw its verdict if that is in doubt.

    `checked` says whether one of the script's checks passed or failed.
    """
    outcome = replace(outcome, evidence=Evidence.DRY_GPU, events=tuple(record.events))
    notes = record.notes
    if not outcome.torch:
        return outcome  # the script never began, and the verdict says so
    if "loaded" not in notes:
        return outcome.undecided(Reason.DRY_NOT_LOADED)
    if "unsupported" in notes or is_unsupported(outcome.message):
        lacking = notes.get("unsupported", "a part of CUDA that it used")
        return outcome.undecided(Reason.DRY_LACKS, lacking)
    if outcome.verdict is Verdict.CANNOT_RUN and outcome.reason is not Reason.UNCLAIMED:
        return outcome
    if "cpu-failed" in notes:
        return outcome.undecided(Reason.DRY_CPU_FAILED, notes["cpu-failed"])
    doubt = _doubt(outcome, record, repro, checked)
    return outcome.undecided(doubt) if doubt else outcome


def _doubt(outcome: Outcome, record: DryRecord, repro: Repro, checked: bool) -> Reason | None:
    """Why a real GPU might have given another verdict, if it might."""
    notes, script = record.notes, Script.of(repro.source)
    passed = outcome.verdict is Verdict.ABSENT
    if "unknown-read" in notes and (checked or not passed):
        return Reason.DRY_NOT_KEPT if "computing" in notes else Reason.DRY_NOT_COMPUTED
    if not any(event.kind == "launch" for event in record.events):
        return None  # copies and memsets are carried out as on a GPU
    if outcome.symptom is Symptom.TIMEOUT and "computing" in notes:
        return Reason.DRY_SLOW
    if checked and script.reads_a_clock:
        return Reason.DRY_TIMING
    if checked and script.waits_for_a_fault:
        return Reason.DRY_EXPECTS_FAULT
    if passed and checked:
        read_values = "exact-read" in notes or "inexact-read" in notes
        return Reason.DRY_CHECKS_VALUES if read_values else None
    if passed:
        return Reason.DRY_EXPECTS_FAULT if _may_need_a_kernel(repro.signature) else None
    is_named = repro.signature.pattern and outcome.symptom is Symptom.EXCEPTION and not checked
    if outcome.symptom is Symptom.SIGNAL or is_named or _HOST_ERRORS.search(outcome.message):
        return None
    return Reason.DRY_INEXACT if "inexact-read" in notes else None


def _may_need_a_kernel(signature: Signature) -> bool:
    """Whether the bug is a crash, a hang or an error that a kernel may cause."""
    if not signature.is_cleared_by_a_clean_end:
        return False
    if not signature.pattern or Symptom.SIGNAL in signature.symptoms:
        return True
    return bool(_KERNEL_ERRORS.search(signature.pattern))
