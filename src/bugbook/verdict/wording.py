"""Put an outcome into words, for notebooks, tables, comments and drafts alike."""

import re
from collections.abc import Iterator, Sequence

from bugbook.catalog.records import Symptom
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.reasons import Reason

DRY = (
    "This ran on a stand-in for the CUDA runtime, not on a GPU (evidence: dry-gpu). "
    "The build is unmodified and its host code is real, but no CUDA kernel ran. "
    "Any values came from the CPU's kernels."
)
_FAILURES = {
    Symptom.ASSERTION: "failed an assertion",
    Symptom.EXCEPTION: "raised an error",
    Symptom.SIGNAL: "crashed",
    Symptom.TIMEOUT: "hung until the time limit",
    Symptom.OUTPUT: "printed the wrong output",
}
_PACKAGES = {"sklearn": "scikit-learn", "PIL": "pillow", "cv2": "opencv-python", "yaml": "pyyaml"}
_NO_GPU = "With --dry-gpus N, a CUDA script runs without a GPU."
_EXPECT = (
    "If it shows the bug, add an assert that holds where torch is right, or say how it fails: "
    "triage and new take --expect crash|hang|leak|slow|REGEX, and matrix takes --match REGEX."
)
_ADVICE = {
    **dict.fromkeys((Reason.NO_CUDA, Reason.NO_GPU, Reason.SKIPPED_A_GPU), _NO_GPU),
    **dict.fromkeys((Reason.CHECKS_NOTHING, Reason.OUTPUT_UNCLEAR), _EXPECT),
    **dict.fromkeys((Reason.UNCLAIMED, Reason.CAUGHT), _EXPECT),
    Reason.TIME_LIMIT: "It may only be slow, so try a longer --timeout. If it hangs, triage and "
    "new take --expect hang, and matrix takes --match timeout.",
    Reason.NO_LAUNCHER: "`bugbook new` and `bugbook triage` start its ranks, as does `ranks` in "
    "a bug.toml.",
    Reason.CONFINED: "If you have read the script, --trust runs it with your own rights. In a "
    "folder that `new` made, take `confined` out of bug.toml.",
}


def what_happened(outcome: Outcome, subject: str = "it") -> str:
    """A clause with none of the script's own text in it."""
    if outcome.symptom not in _FAILURES:
        return outcome.headline
    other = ", but not as the bug does" if outcome.verdict is Verdict.DIFFERENT else ""
    limit = f" of {outcome.about}" if outcome.symptom is Symptom.TIMEOUT else ""
    return f"{subject} {_FAILURES[outcome.symptom]}{limit}{other}"


def advice(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """What would give a verdict where there is none."""
    blocked = [outcome for outcome in outcomes if outcome.verdict is Verdict.CANNOT_RUN]
    missing = (re.match(r"No module named '(\w+)'", outcome.message) for outcome in blocked)
    for module in dict.fromkeys(found[1] for found in missing if found and found[1] != "torch"):
        package = _PACKAGES.get(module, module)
        yield f"If {module} is a published package, triage and matrix add it: --with {package}."
    lines = {_ADVICE[o.reason]: o.evidence for o in blocked if o.reason in _ADVICE}
    yield from (line for line, ran in lines.items() if line != _NO_GPU or ran is Evidence.REAL)
