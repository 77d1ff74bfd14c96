"""Turn the way a script ended into a verdict. No processes and no files here."""

import re
import signal
from collections.abc import Mapping

from bugbook.isolate.process import Finished, Limits
from bugbook.model import Evidence, Outcome, Signature, Symptom, Verdict

# Failures that describe the machine or the release, and say nothing about the bug.
_OBSTACLES = {
    r"Torch not compiled with CUDA": "this build of torch has no CUDA",
    r"no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device": "no GPU is available",
    r"driver on your system is too old|driver version is insufficient": "the GPU driver is too old",
    r"no kernel image is available": "this build of torch has no kernels for this GPU",
    r"invalid device ordinal": "there are too few GPUs",
    r"^MemoryError|out of memory|can't allocate memory": "there is too little memory",
    r"^(ModuleNotFoundError|ImportError)": "a module is missing",
    r"^AttributeError: module 'torch[\w.]*' has no attribute": "an API is missing",
}


def judge(
    finished: Finished,
    report: Mapping[str, str],
    limits: Limits,
    signature: Signature,
    evidence: Evidence,
) -> Outcome:
    """`report` is what child.py wrote: empty if it never got as far as importing torch."""
    verdict, symptom, detail = _decide(finished, report, limits, signature)
    return Outcome(
        verdict, evidence, symptom, detail, report.get("torch"), finished.stdout, finished.stderr
    )


def judge_error(
    name: str, message: str, signature: Signature
) -> tuple[Verdict, Symptom | None, str]:
    text = f"{name}: {message.strip()}"
    headline = text.splitlines()[0].removesuffix(": ")
    symptom = Symptom.ASSERTION if name == "AssertionError" else Symptom.EXCEPTION
    expected = bool(signature.pattern) and signature.matches(symptom, text)
    for pattern, obstacle in _OBSTACLES.items():
        if re.search(pattern, text) and not expected:
            return Verdict.CANNOT_RUN, None, f"{obstacle} ({headline.partition('. ')[0]})"
    return _failure(symptom, headline, text, signature)


def _decide(
    finished: Finished, report: Mapping[str, str], limits: Limits, signature: Signature
) -> tuple[Verdict, Symptom | None, str]:
    last_words = finished.stderr.strip().rpartition("\n")[2]
    if finished.exceeded:
        stopped = limits.describe(finished.exceeded)
        if finished.exceeded == "time" and report:
            return _failure(Symptom.TIMEOUT, stopped, stopped, signature)
        return Verdict.CANNOT_RUN, None, stopped
    if not report:
        return Verdict.CANNOT_RUN, None, f"torch could not be imported ({last_words})"
    if "error" in report:
        return judge_error(report["error"], report["message"], signature)
    if finished.returncode == 0:
        return Verdict.ABSENT, None, "it ran to the end and passed"
    if finished.returncode == -signal.SIGKILL:
        return Verdict.CANNOT_RUN, None, "killed from outside, most often for lack of memory"
    symptom = Symptom.SIGNAL if finished.returncode < 0 else Symptom.EXCEPTION
    ending = describe_exit(finished.returncode)
    headline = f"{ending}: {last_words}" if last_words else ending
    return _failure(symptom, headline, f"{ending}: {finished.stderr}", signature)


def describe_exit(returncode: int) -> str:
    names = {-number.value: number.name for number in signal.Signals}
    return names.get(returncode, f"exit status {returncode}")


def _failure(
    symptom: Symptom, headline: str, text: str, signature: Signature
) -> tuple[Verdict, Symptom, str]:
    verdict = Verdict.REPRODUCED if signature.matches(symptom, text) else Verdict.DIFFERENT
    return verdict, symptom, headline
