"""Turn the way a script ended into a verdict. No processes and no files here."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from bugbook.catalog.records import ANY_BUT_A_HANG, WRONG_VALUE, Repro, Signature, Symptom
from bugbook.drygpu import DryRecord
from bugbook.process.limits import Finished, Limit, Limits, describe_exit
from bugbook.verdict import dry_rules, obstacles, printed
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.reasons import Errors, Reason
from bugbook.verdict.script import Script

Facts = Mapping[str, Any]
AnyOutcome = TypeVar("AnyOutcome", bound=Outcome)

_LIMIT_REASONS = {
    "time": Reason.TIME_LIMIT,
    "memory": Reason.MEMORY_LIMIT,
    "output": Reason.OUTPUT_LIMIT,
    "processes": Reason.PROCESS_LIMIT,
}
_PASSED = Outcome(Verdict.ABSENT, Evidence.REAL)
# Of several failures in one run, the one that comes first here decides.
_PRECEDENCE = (Verdict.REPRODUCED, Verdict.DIFFERENT, Verdict.CANNOT_RUN)
# These blame the script, so an obstacle that it hid is the better reason.
_BLAME_THE_SCRIPT = (Reason.UNCLAIMED, Reason.CAUGHT, Reason.CHECKS_NOTHING, Reason.OUTPUT_UNCLEAR)
_GPUS = {"cuda", "accelerator"}
# A person, a scheduler or a quota sends these signals. A crash never does.
_FROM_OUTSIDE = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGXFSZ")
# torch.multiprocessing tells of a worker's end in the message of an exception of its own.
_WORKER_RAISED = "terminated with the following error:"
_FRAME = re.compile(r'File "([^"]*)", line (\d+), in (?!__getattr__)')
_ERROR_LINE = re.compile(r"^(?:[\w.]+\.)?(\w+)(?:: |$)", re.MULTILINE)
_NOT_CLOSE = re.compile(r"(Tensor-likes|Scalars) are not")
_WORKER_DIED = re.compile(r"(?:terminated with|killed by) signal:? (SIG\w+|Killed|Terminated)")
# A place in torch's source, as a pattern quotes it: folders, a file, and perhaps a line.
_SOURCE_PLACE = re.compile(
    r"(?P<folders>(?:(?<![\\\w])(?:(?:\w|\\?[.-])*/)+)?)"
    r"(?P<file>(?<![\\\w])\w+\\?\.(?:cpp|cuh|cu|h|c|py)\b)"
    r"(?:(?P<before_line>\\?\"?(?::|,\\? line\\? ))\d+)?"
)


@dataclass(frozen=True)
class Run:
    """Everything that was observed of one run."""

    finished: Finished
    report: Facts  # by child.py: empty if it never got as far as the script
    events: Sequence[Facts] = ()  # by checks.py
    dry: DryRecord | None = None
    obstacle: Reason | None = None  # what the machine was found to lack

    def of_kind(self, *kinds: str) -> list[Facts]:
        return [event for event in self.events if event["kind"] in kinds]


def judge(run: Run, limits: Limits, repro: Repro) -> Outcome:
    """Give one run its verdict. Only `compare_builds` may revise it."""
    outcome = _decide(run, limits, repro)
    if outcome.verdict is not Verdict.CANNOT_RUN or outcome.reason in _BLAME_THE_SCRIPT:
        reason = run.obstacle or _hidden_obstacle(run, repro, outcome)
        outcome = outcome.undecided(reason) if reason else outcome
    if repro.confined and obstacles.find(outcome.failure, Errors.SANDBOX):
        outcome = outcome.undecided(Reason.CONFINED)
    finished, version = run.finished, run.report.get("torch", "")
    outcome = replace(outcome, torch=version, stdout=finished.stdout, stderr=finished.stderr)
    if run.dry is None:
        return outcome
    checks = (facts.get("is_check") for facts in (run.report, *run.events))
    checked = bool(run.of_kind("passed") or any(checks) or run.report.get("exited"))
    return dry_rules.apply(outcome, run.dry, repro, checked=checked)


def compare_builds(outcomes: Sequence[AnyOutcome]) -> list[AnyOutcome]:
    """Count a script's clean end on one build as a pass, if another build showed the bug."""
    on_the_cpu = [o for o in outcomes if o.evidence is Evidence.REAL and not o.used_a_real_gpu]
    shown = any(outcome.verdict is Verdict.REPRODUCED for outcome in on_the_cpu)
    return [
        replace(outcome, verdict=Verdict.ABSENT, reason=None)
        if shown and outcome.ran_to_its_end and outcome in on_the_cpu
        else outcome
        for outcome in outcomes
    ]


def judge_error(
    name: str,
    message: str,
    signature: Signature,
    *,
    in_script: bool | None = None,
    is_check: bool = False,
) -> Outcome:
    """Judge an exception. `in_script` says whether the script's own line raised it, if known."""
    text, first_line = f"{name}: {message.strip()}", [*message.strip().splitlines(), ""][0]
    symptom = Symptom.ASSERTION if name == "AssertionError" else Symptom.EXCEPTION
    own_check = (in_script or is_check) and symptom is Symptom.ASSERTION
    if signature.symptoms == WRONG_VALUE.symptoms and (own_check or is_check):
        signature = Signature()  # its own check tells of the same wrong value
    outcome = _failure(symptom, name, first_line, text, signature)
    if worker := _worker_error(message):
        frames, cause, words = worker
        in_script, is_check = bool(_line_in_script(frames)), bool(_NOT_CLOSE.match(words))
        inner = judge_error(cause, words, signature, in_script=in_script, is_check=is_check)
        # A signature may describe the wrapper, which is the same for every error of a worker's.
        fits_any = _matches(signature, symptom, f"{name}: {frames.strip()}")
        if outcome.verdict is Verdict.REPRODUCED and not (inner.reason and fits_any):
            return replace(
                outcome, error=inner.error, message=inner.message, symptom=inner.symptom or symptom
            )
        return inner
    expected = _is_named(outcome, signature)
    reason = obstacles.broken_gpu(text)
    if not (reason or expected or own_check):
        groups = Errors.NO_DEVICE | Errors.MACHINE | Errors.SET_UP | Errors.RAISED
        if in_script is not False:
            groups |= Errors.IN_THE_SCRIPT
        if signature.pattern:
            groups |= Errors.NOT_IMPLEMENTED
        died = _WORKER_DIED.search(message)
        reason = (died and _sent_from_outside(died[1])) or obstacles.find(text, groups)
    if reason:
        return replace(outcome.undecided(reason), message=first_line.partition(". ")[0])
    return outcome


def judge_exit(returncode: int, stderr: str, signature: Signature) -> Outcome:
    """Judge a process that died of a signal, or exited with a status other than 0."""
    symptom = Symptom.SIGNAL if returncode < 0 else Symptom.EXCEPTION
    name, last_line = describe_exit(returncode), stderr.strip().rpartition("\n")[2]
    outcome = _failure(symptom, name, last_line, f"{name}: {stderr}", signature)
    reason = _sent_from_outside(name) or obstacles.find(last_line, Errors.MACHINE | Errors.SET_UP)
    if reason and (reason is Reason.KILLED or not _is_named(outcome, signature)):
        return outcome.undecided(reason)
    return outcome


def judge_limit(limit: Limit, limits: Limits, signature: Signature) -> Outcome:
    """Judge a run that a limit stopped. It has no verdict, unless the bug is a hang."""
    reason, about = _LIMIT_REASONS[limit], limits.amount(limit)
    if limit != "time":
        return _PASSED.undecided(reason, about)
    text = reason.words(about)
    matched = any(_matches(signature, Symptom.TIMEOUT, words) for words in ("timeout", text))
    if not matched or signature == Signature():
        return _PASSED.undecided(reason, about)
    return Outcome(Verdict.REPRODUCED, Evidence.REAL, Symptom.TIMEOUT, reason=reason, about=about)


def _decide(run: Run, limits: Limits, repro: Repro) -> Outcome:
    finished, report, signature = run.finished, run.report, repro.signature
    if finished.exceeded and finished.exceeded != "time":
        return judge_limit(finished.exceeded, limits, signature)
    if report.get("stage") != "script":
        why = finished.last_stderr_line or describe_exit(finished.returncode)
        failed = replace(_PASSED, error="it took too long" if finished.exceeded else why)
        return failed.undecided(Reason.NO_IMPORT)
    if "error" in report:
        return _judge_event(report, repro)
    if finished.returncode < 0 and not finished.exceeded:
        return _unless_unclaimed(
            judge_exit(finished.returncode, finished.stderr, signature), signature
        )
    # A test, a thread or a worker that failed says more than the exit status or the hang it caused.
    if failures := [_judge_event(event, repro) for event in run.of_kind("failed", "died")]:
        return min(failures, key=lambda outcome: _PRECEDENCE.index(outcome.verdict))
    if finished.exceeded:
        return judge_limit(finished.exceeded, limits, signature)
    if finished.returncode and not run.of_kind("skipped"):
        if signature.symptoms == WRONG_VALUE.symptoms:
            signature = Signature()  # its exit status is its own check
        return judge_exit(finished.returncode, finished.stderr, signature)
    return _judge_clean_end(run, repro)


def _judge_event(event: Facts, repro: Repro) -> Outcome:
    signature = repro.signature
    if "status" in event:
        return _unless_unclaimed(judge_exit(event["status"], "", signature), signature)
    name, message = event["error"], event["message"]
    if name in ("SkipTest", "Skipped"):
        return replace(_PASSED, error=name, message=message).undecided(Reason.SKIPPED)
    # No input may trip an internal assert. Any other error may be right, so the checks decide.
    is_vague = signature in (Signature(), ANY_BUT_A_HANG) and "INTERNAL ASSERT" not in message
    if is_vague and Script.of(repro.source).has_checks:
        signature = WRONG_VALUE
    origin = {"in_script": event["in_script"], "is_check": event["is_check"]}
    return _unless_unclaimed(judge_error(name, message, signature, **origin), signature)


def _unless_unclaimed(outcome: Outcome, signature: Signature) -> Outcome:
    """Withhold `different` where nothing says how the bug fails."""
    unknown = outcome.verdict is Verdict.DIFFERENT and signature == WRONG_VALUE
    return outcome.undecided(Reason.UNCLAIMED) if unknown else outcome


def _judge_clean_end(run: Run, repro: Repro) -> Outcome:
    """Judge an exit status of 0, which is a pass only if the bug had its chance to show."""
    signature, checked = repro.signature, bool(run.of_kind("passed"))
    if _prints_the_bug(run.finished, signature):
        return Outcome(Verdict.REPRODUCED, Evidence.REAL, Symptom.OUTPUT)
    lacked = {event["device"] for event in run.of_kind("lacked")}
    if (run.report.get("ended") or {}).get("gpu"):  # it used one all the same
        lacked = set()
    if skipped := run.of_kind("skipped"):
        why = replace(_PASSED, error="Skipped", message=skipped[0]["message"])
        return why.undecided(Reason.ASKS_FOR_GPU if lacked & _GPUS else Reason.SKIPPED)
    if caught := _judge_caught_errors(run, repro):
        return caught
    left_early = not run.report.get("reached_end")
    unchecked = not checked and Script.of(repro.source).has_checks
    if lacked & _GPUS:
        gave_up = left_early or unchecked
        return _PASSED.undecided(Reason.ASKS_FOR_GPU if gave_up else Reason.SKIPPED_A_GPU)
    if lacked or left_early or unchecked:
        ending = Reason.LEFT_EARLY if left_early else Reason.CHECKS_NOT_RUN
        return _PASSED.undecided(Reason.NO_DEVICE if lacked else ending)
    if checked or signature.is_cleared_by_a_clean_end:
        return _PASSED
    return _PASSED.undecided(Reason.OUTPUT_UNCLEAR if signature.output else Reason.CHECKS_NOTHING)


def _prints_the_bug(finished: Finished, signature: Signature) -> bool:
    if Symptom.OUTPUT not in signature.symptoms:
        return False
    if signature.output:
        return printed.shows(signature.output, finished.stdout)
    text = finished.stdout + finished.stderr
    return bool(signature.pattern) and _matches(signature, Symptom.OUTPUT, text)


def _judge_caught_errors(run: Run, repro: Repro) -> Outcome | None:
    """Judge the errors that the script caught. None if they say nothing against a pass."""
    signature, events = repro.signature, run.of_kind("caught", "passed")
    for place, event in enumerate(events):
        if event["kind"] == "passed":
            continue
        outcome = _judge_event(event, repro)
        # A later check may be of this very failure, as in `assert not same(a, b)`.
        answered = any(later["kind"] == "passed" for later in events[place:])
        if event["is_check"] and outcome.verdict is Verdict.REPRODUCED and not answered:
            return outcome
        if outcome.reason and Errors.NO_DEVICE in outcome.reason.errors:
            return outcome
        is_an_obstacle = outcome.reason not in (None, Reason.UNCLAIMED)
        if is_an_obstacle and not answered and not event["is_check"]:
            return outcome
        only_evidence = signature.is_cleared_by_a_clean_end and not run.of_kind("passed")
        failed_check = event["is_check"] and outcome.symptom is Symptom.ASSERTION
        if failed_check or only_evidence or _is_named(outcome, signature):
            return outcome.undecided(Reason.CAUGHT)
    text = run.finished.stdout + run.finished.stderr  # of a process that is not watched
    if signature.pattern and not run.of_kind("passed") and re.search(signature.pattern, text):
        return _PASSED.undecided(Reason.CAUGHT)
    return None


def _is_named(outcome: Outcome, signature: Signature) -> bool:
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


def _hidden_obstacle(run: Run, repro: Repro, outcome: Outcome) -> Reason | None:
    """Find an obstacle that the script wrapped in another error, printed, or gave up over."""
    finished, report, script = run.finished, run.report, Script.of(repro.source)
    causes = report.get("causes", [])
    output = "\n".join([finished.stderr, finished.stdout, *causes])
    worker = _worker_error(report.get("message", ""))
    line = _line_in_script(worker[0]) if worker else report.get("line")
    gave_up = line and script.gives_up_for_a_gpu(line)
    if broken := obstacles.broken_gpu(output):
        met = obstacles.broken_gpu(obstacles.without_warnings(output))
        return met or (broken if gave_up or script.gpus else None)
    if _is_named(outcome, repro.signature):
        return None
    if gave_up:
        return Reason.ASKS_FOR_GPU
    if line and script.asks_for_a_release(line):
        return Reason.ASKS_FOR_RELEASE
    if finished.returncode:
        return obstacles.find("\n".join(causes), Errors.NO_DEVICE | Errors.MACHINE)
    return None


def _failure(
    symptom: Symptom, error: str, message: str, text: str, signature: Signature
) -> Outcome:
    """`reproduced` if the signature matches the failure, and otherwise `different`."""
    failed = Outcome(Verdict.REPRODUCED, Evidence.REAL, symptom, error, message)
    matched = any(_matches(signature, symptom, words) for words in (text, failed.failure))
    return failed if matched else replace(failed, verdict=Verdict.DIFFERENT)


def _matches(signature: Signature, symptom: Symptom, text: str) -> bool:
    """Match a signature, allowing for other source folders, line numbers and line breaks."""
    if signature.matches(symptom, text):
        return True
    loose = Signature(signature.symptoms, _SOURCE_PLACE.sub(_loosen_place, signature.pattern))
    try:
        return loose.matches(symptom, " ".join(text.split()))
    except re.error:  # the place was inside a construct that cannot hold a wildcard
        return False


def _loosen_place(place: re.Match[str]) -> str:
    folders = r"\S*" if place["folders"] else ""
    line = rf"{place['before_line']}\d+" if place["before_line"] else ""
    return f"{folders}{place['file']}{line}"
