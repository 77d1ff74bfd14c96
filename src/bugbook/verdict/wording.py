"""Put an outcome into words, for notebooks, tables, comments and drafts alike."""

import re
from collections.abc import Iterator, Sequence

from bugbook.catalog.records import Symptom
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.reasons import TRY_DRY_GPUS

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


def what_happened(outcome: Outcome, subject: str = "it") -> str:
    """Say how the run ended, in a clause that quotes nothing from the script."""
    if outcome.symptom not in _FAILURES:
        return outcome.headline
    other = ", but not as the bug does" if outcome.verdict is Verdict.DIFFERENT else ""
    limit = f" of {outcome.about}" if outcome.symptom is Symptom.TIMEOUT else ""
    return f"{subject} {_FAILURES[outcome.symptom]}{limit}{other}"


def advice(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Sentences on what would give a verdict to the outcomes that have none."""
    blocked = [outcome for outcome in outcomes if outcome.verdict is Verdict.CANNOT_RUN]
    missing = (re.match(r"No module named '(\w+)'", outcome.message) for outcome in blocked)
    for module in dict.fromkeys(found[1] for found in missing if found and found[1] != "torch"):
        package = _PACKAGES.get(module, module)
        yield f"If {module} is a published package, triage and matrix add it: --with {package}."
    evidence = {o.reason.advice: o.evidence for o in blocked if o.reason and o.reason.advice}
    for line, ran_on in evidence.items():
        if line != TRY_DRY_GPUS or ran_on is Evidence.REAL:
            yield line
