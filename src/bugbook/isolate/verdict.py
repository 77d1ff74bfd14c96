"""Turn the way a script ended into a verdict. No processes and no files here."""

import re
import signal
from collections.abc import Mapping
from typing import Any

from bugbook.isolate import gpu_trouble
from bugbook.isolate.process import Finished, Limits
from bugbook.model import Evidence, Outcome, Signature, Symptom, Verdict

# Failures that describe the machine or the release, unless a signature says that they are the bug.
_NO_GPU = {
    r"Torch not compiled with CUDA|Cannot initialize CUDA without": (
        "this build of torch has no CUDA"
    ),
    r"Torch not compiled with \w+ enabled|PyTorch is not linked with support for": (
        "this build of torch lacks the device"
    ),
    r"no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device": "no GPU is available",
    r"CUDA driver initialization failed|Unexpected error from cudaGetDeviceCount"
    r"|CUDA unknown error - this may be due to": "the GPU driver does not start",
}
_OBSTACLES = _NO_GPU | {
    r"invalid device ordinal": "there are too few GPUs",
    r"^MemoryError|out of memory|can't allocate memory|not enough memory": (
        "there is too little memory"
    ),
    r"^(ModuleNotFoundError|ImportError)": "a module is missing",
    r"not yet supported for torch\.compile|(Dynamo|torch\.compile) is not supported on Python": (
        "this release cannot compile on this Python"
    ),
    r"No working C\+\+ compiler found": "there is no C++ compiler",
}
# The same words from inside torch would be a failure of torch's.
_SCRIPT_OBSTACLES = {
    r"^AttributeError: (module 'torch[\w.]*'|(type object )?'(Tensor|Parameter)'( object)?"
    r"|'_OpNamespace'.*) has no attribute": "an API is missing",
    r"^TypeError: .*(unexpected keyword argument|keywords were incorrect|takes no keyword)": (
        "an API is missing"
    ),
    r"^(NameError|UnboundLocalError)": "the script uses a name that it never defined",
    r"^(Syntax|Indentation|Tab)Error": "this Python cannot parse the script",
    r"^EOFError: EOF when reading a line": "the script reads stdin, which is empty",
    r"^FileNotFoundError": "the script needs a file that is not there",
}
# A place in torch's source, as a pattern quotes it: folders, a file, and perhaps a line.
_SOURCE_PLACE = re.compile(
    r"(?P<folders>(?:(?<![\\\w])(?:(?:\w|\\?[.-])*/)+)?)"
    r"(?P<file>(?<![\\\w])\w+\\?\.(?:cpp|cuh|cu|h|c|py)\b)"
    r"(?:(?P<before_line>\\?\"?(?::|,\\? line\\? ))\d+)?"
)


def judge(
    finished: Finished,
    report: Mapping[str, Any],
    limits: Limits,
    signature: Signature,
    evidence: Evidence,
    source: str = "",
) -> Outcome:
    """`report` is what child.py wrote: empty if it never got as far as the script."""
    verdict, symptom, detail = _decide(finished, report, limits, signature)
    expected = bool(signature.pattern) and verdict is Verdict.REPRODUCED
    if verdict is not Verdict.CANNOT_RUN and (
        obstacle := _gpu_obstacle(finished, report, source, expected)
    ):
        ending = f" ({detail})" if symptom else ""
        verdict, symptom, detail = Verdict.CANNOT_RUN, None, f"{obstacle}{ending}"
    return Outcome(
        verdict, evidence, symptom, detail, report.get("torch"), finished.stdout, finished.stderr
    )


def judge_error(
    name: str, message: str, signature: Signature, *, in_script: bool | None = None
) -> tuple[Verdict, Symptom | None, str]:
    """`in_script` says whether the script's own line raised it, when that is known."""
    text = f"{name}: {message.strip()}"
    headline = text.splitlines()[0].removesuffix(": ")
    symptom = Symptom.ASSERTION if name == "AssertionError" else Symptom.EXCEPTION
    expected = bool(signature.pattern) and _matches(signature, symptom, text)
    own_check = in_script and symptom is Symptom.ASSERTION
    obstacles = _OBSTACLES if in_script is False else _OBSTACLES | _SCRIPT_OBSTACLES
    excused = None if expected or own_check else _obstacle_in(text, obstacles)
    if obstacle := gpu_trouble.broken_gpu(text) or excused:
        return Verdict.CANNOT_RUN, None, f"{obstacle} ({headline.partition('. ')[0]})"
    return _failure(symptom, headline, text, signature)


def _obstacle_in(text: str, obstacles: Mapping[str, str]) -> str | None:
    return next((why for found, why in obstacles.items() if re.search(found, text, re.S)), None)


def _gpu_obstacle(
    finished: Finished, report: Mapping[str, Any], source: str, expected: bool
) -> str | None:
    """A script may wrap CUDA's error, print it, die of it, or ask for a GPU and then give up."""
    causes = report.get("causes", [])
    output = "\n".join([finished.stderr, finished.stdout, *causes])
    gave_up = "line" in report and gpu_trouble.gave_up_for_a_gpu(source, report["line"])
    if broken := gpu_trouble.broken_gpu(output):
        met = gpu_trouble.broken_gpu(gpu_trouble.without_warnings(output))
        return met or (broken if gave_up or gpu_trouble.names_a_gpu(source) else None)
    if expected:
        return None
    if gave_up:
        return "the script asks for a GPU that is not available"
    return _obstacle_in("\n".join(causes), _NO_GPU) if finished.returncode else None


def _decide(
    finished: Finished, report: Mapping[str, Any], limits: Limits, signature: Signature
) -> tuple[Verdict, Symptom | None, str]:
    last_words = finished.stderr.strip().rpartition("\n")[2]
    ending = describe_exit(finished.returncode)
    if finished.exceeded and finished.exceeded != "time":
        return Verdict.CANNOT_RUN, None, limits.describe(finished.exceeded)
    if report.get("stage") != "script":
        why = "it took too long" if finished.exceeded else last_words or ending
        return Verdict.CANNOT_RUN, None, f"torch could not be imported ({why})"
    if "error" in report:
        return judge_error(
            report["error"], report["message"], signature, in_script=report["in_script"]
        )
    if finished.exceeded:
        return _failure(Symptom.TIMEOUT, limits.describe("time"), "timeout", signature)
    if finished.returncode == 0:
        return Verdict.ABSENT, None, "it ran to the end and passed"
    if finished.returncode == -signal.SIGKILL:
        return Verdict.CANNOT_RUN, None, "killed from outside, most often for lack of memory"
    symptom = Symptom.SIGNAL if finished.returncode < 0 else Symptom.EXCEPTION
    headline = f"{ending}: {last_words}" if last_words else ending
    return _failure(symptom, headline, f"{ending}: {finished.stderr}", signature)


def describe_exit(returncode: int) -> str:
    names = {-number.value: number.name for number in signal.Signals}
    return names.get(returncode, f"exit status {returncode}")


def _failure(
    symptom: Symptom, headline: str, text: str, signature: Signature
) -> tuple[Verdict, Symptom, str]:
    matched = any(_matches(signature, symptom, words) for words in (text, headline))
    return Verdict.REPRODUCED if matched else Verdict.DIFFERENT, symptom, headline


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
