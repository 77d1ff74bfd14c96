"""Turn the way a script ended into a verdict. No processes and no files here."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bugbook.core.reasons import Reason
from bugbook.core.records import Evidence, Outcome, Repro, Signature, Symptom, Verdict
from bugbook.isolate import obstacles, printed
from bugbook.isolate.process import Finished, Limit, Limits, describe_exit

_PASSED = Outcome(Verdict.ABSENT, Evidence.REAL)
# No fault of a program's own ends in these: a person, a scheduler or a quota sent them.
_FROM_OUTSIDE = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGXFSZ")
# torch.multiprocessing tells of a worker's end in the message of an exception of its own.
_WORKER_RAISED = "terminated with the following error:"
_FRAME = re.compile(r'File "([^"]*)", line (\d+), in (?!__getattr__)')
_ERROR_LINE = re.compile(r"^(?:[\w.]+\.)?(\w+)(?:: |$)", re.MULTILINE)
_NOT_CLOSE = re.compile(r"AssertionError: (Tensor-likes|Scalars) are not")
_WORKER_DIED = re.compile(r"(?:terminated with|killed by) signal:? (SIG\w+|Killed|Terminated)")
# A place in torch's source, as a pattern quotes it: folders, a file, and perhaps a line.
_SOURCE_PLACE = re.compile(
    r"(?P<folders>(?:(?<![\\\w])(?:(?:\w|\\?[.-])*/)+)?)"
    r"(?P<file>(?<![\\\w])\w+\\?\.(?:cpp|cuh|cu|h|c|py)\b)"
    r"(?:(?P<before_line>\\?\"?(?::|,\\? line\\? ))\d+)?"
)


def judge(finished: Finished, report: Mapping[str, Any], limits: Limits, repro: Repro) -> Outcome:
    """`report` is what child.py wrote: empty if it never got as far as the script."""
    outcome = _decide(finished, report, limits, repro)
    expected = _is_expected(outcome, repro.signature)
    if outcome.verdict is not Verdict.CANNOT_RUN and (
        reason := _hidden_obstacle(finished, report, repro.source, expected)
    ):
        outcome = outcome.undecided(reason)
    version = report.get("torch", "")
    return replace(outcome, torch=version, stdout=finished.stdout, stderr=finished.stderr)


def judge_error(
    name: str, message: str, signature: Signature, *, in_script: bool | None = None
) -> Outcome:
    """`in_script` says whether the script's own line raised it, when that is known."""
    text, first_line = f"{name}: {message.strip()}", [*message.strip().splitlines(), ""][0]
    symptom = Symptom.ASSERTION if name == "AssertionError" else Symptom.EXCEPTION
    own_check = in_script and symptom is Symptom.ASSERTION
    if signature.symptoms == (Symptom.OUTPUT,) and (own_check or _NOT_CLOSE.match(text)):
        signature = Signature()  # a check that was added since tells of the same wrong value
    outcome = _failure(symptom, name, first_line, text, signature)
    if worker := _worker_error(message):
        frames, cause, words = worker
        inner = judge_error(cause, words, signature, in_script=bool(_line_in_script(frames)))
        # A signature may describe the wrapper, which is the same for every error of a worker's.
        fits_any = _matches(signature, symptom, f"{name}: {frames.strip()}")
        if outcome.verdict is Verdict.REPRODUCED and not (inner.reason and fits_any):
            return replace(
                outcome, error=inner.error, message=inner.message, symptom=inner.symptom or symptom
            )
        return inner
    expected = _is_expected(outcome, signature)
    reason = obstacles.broken_gpu(text)
    if not (reason or expected or own_check):
        known = obstacles.ANYWHERE | ({} if in_script is False else obstacles.IN_THE_SCRIPT)
        known |= obstacles.NOT_YET_WRITTEN if signature.pattern else {}
        died = _WORKER_DIED.search(message)
        reason = (died and _sent_from_outside(died[1])) or obstacles.find(text, known)
    if reason:
        return replace(outcome.undecided(reason), message=first_line.partition(". ")[0])
    return outcome


def judge_exit(returncode: int, stderr: str, signature: Signature) -> Outcome:
    """For a process that ended badly without an exception."""
    symptom = Symptom.SIGNAL if returncode < 0 else Symptom.EXCEPTION
    name, last_words = describe_exit(returncode), stderr.strip().rpartition("\n")[2]
    outcome = _failure(symptom, name, last_words, f"{name}: {stderr}", signature)
    known = obstacles.OF_THE_MACHINE | obstacles.OF_THE_SET_UP
    reason = _sent_from_outside(name) or obstacles.find(last_words, known)
    if reason and (reason is Reason.KILLED or not _is_expected(outcome, signature)):
        return outcome.undecided(reason)
    return outcome


def judge_limit(limit: Limit, limits: Limits, signature: Signature) -> Outcome:
    """A hang may be the bug. Where it is not, the script may only be slow, and has no verdict."""
    reason, about = limits.reason(limit)
    if limit != "time":
        return _PASSED.undecided(reason, about)
    text = reason.words(about)
    matched = any(_matches(signature, Symptom.TIMEOUT, words) for words in ("timeout", text))
    if not matched:
        return _PASSED.undecided(reason, about)
    return Outcome(Verdict.REPRODUCED, Evidence.REAL, Symptom.TIMEOUT, reason=reason, about=about)


def _decide(finished: Finished, report: Mapping[str, Any], limits: Limits, repro: Repro) -> Outcome:
    signature = repro.signature
    if finished.exceeded and finished.exceeded != "time":
        return judge_limit(finished.exceeded, limits, signature)
    if report.get("stage") != "script":
        why = finished.last_words or describe_exit(finished.returncode)
        failed = replace(_PASSED, error="it took too long" if finished.exceeded else why)
        return failed.undecided(Reason.NO_IMPORT)
    if "error" in report:
        in_script = report["in_script"]
        return judge_error(report["error"], report["message"], signature, in_script=in_script)
    if finished.exceeded:
        return judge_limit(finished.exceeded, limits, signature)
    if finished.returncode:
        return judge_exit(finished.returncode, finished.stderr, signature)
    if "ended" in report or obstacles.exits_only_at_its_end(repro.source):
        return _judge_output(finished, signature)
    return _PASSED.undecided(Reason.LEFT_EARLY)


def _judge_output(finished: Finished, signature: Signature) -> Outcome:
    """For a script that ran to its end, though it may have caught errors on the way."""
    if Symptom.OUTPUT not in signature.symptoms:
        return _PASSED
    if reason := obstacles.find(finished.stdout, obstacles.NO_DEVICE):
        return _PASSED.undecided(reason)
    shown = bool(signature.output) and printed.shows(signature.output, finished.stdout)
    if shown:
        return Outcome(Verdict.REPRODUCED, Evidence.REAL, Symptom.OUTPUT)
    if shown is None:
        return _PASSED.undecided(Reason.OUTPUT_UNCLEAR)
    text = finished.stdout + finished.stderr
    if signature.pattern and not signature.output and _matches(signature, Symptom.OUTPUT, text):
        return _PASSED.undecided(Reason.CAUGHT)
    return _PASSED


def _is_expected(outcome: Outcome, signature: Signature) -> bool:
    """Whether a pattern names this failure, which makes it the bug even if it is an obstacle."""
    only_a_class = re.fullmatch(r"\^?\w+Error", signature.pattern)
    return bool(signature.pattern) and not only_a_class and outcome.verdict is Verdict.REPRODUCED


def _worker_error(message: str) -> tuple[str, str, str] | None:
    """The text before a worker's own error, and that error's class and message."""
    start = message.rfind("\nTraceback (most recent call last):")
    found = _WORKER_RAISED in message and start > 0 and _ERROR_LINE.search(message, start)
    return (message[: found.start()], found[1], message[found.end() :]) if found else None


def _line_in_script(traceback: str) -> int | None:
    """The line that raised, if it is the script's own."""
    file, line = [("", "0"), *_FRAME.findall(traceback)][-1]
    return int(line) if file.endswith("repro.py") else None


def _sent_from_outside(signal_name: str) -> Reason | None:
    if signal_name in ("SIGKILL", "Killed"):
        return Reason.KILLED
    return Reason.STOPPED if signal_name in (*_FROM_OUTSIDE, "Terminated") else None


def _hidden_obstacle(
    finished: Finished, report: Mapping[str, Any], source: str, expected: bool
) -> Reason | None:
    """A script may wrap the machine's error, print it, or ask for a GPU and then give up."""
    causes = report.get("causes", [])
    output = "\n".join([finished.stderr, finished.stdout, *causes])
    worker = _worker_error(report.get("message", ""))
    line = _line_in_script(worker[0]) if worker else report.get("line")
    gave_up = line and obstacles.gave_up_for_a_gpu(source, line)
    if broken := obstacles.broken_gpu(output):
        met = obstacles.broken_gpu(obstacles.without_warnings(output))
        return met or (broken if gave_up or obstacles.names_a_gpu(source) else None)
    if expected:
        return None
    if gave_up:
        return Reason.ASKS_FOR_GPU
    known = obstacles.NO_DEVICE | obstacles.OF_THE_MACHINE
    return obstacles.find("\n".join(causes), known) if finished.returncode else None


def _failure(
    symptom: Symptom, error: str, message: str, text: str, signature: Signature
) -> Outcome:
    failed = Outcome(Verdict.REPRODUCED, Evidence.REAL, symptom, error, message)
    matched = any(_matches(signature, symptom, words) for words in (text, failed.failure))
    return failed if matched else replace(failed, verdict=Verdict.DIFFERENT)


def _matches(signature: Signature, symptom: Symptom, text: str) -> bool:
    """Builds differ in where their source lay, in line numbers, and in how messages wrap."""
    if signature.matches(symptom, text):
        return True
    loose = Signature(signature.symptoms, _SOURCE_PLACE.sub(_any_place, signature.pattern))
    try:
        return loose.matches(symptom, " ".join(text.split()))
    except re.error:  # the place was inside a construct that cannot hold a wildcard
        return False


def _any_place(place: re.Match[str]) -> str:
    folders = r"\S*" if place["folders"] else ""
    line = rf"{place['before_line']}\d+" if place["before_line"] else ""
    return f"{folders}{place['file']}{line}"
