"""What a repro's passing does not show."""

import re

from bugbook.model import Outcome, Signature, Verdict
from bugbook.releases.targets import Target

ASSERTS_NOTHING = (
    "This script asserts nothing, so a run that ends without an error does not show that the bug "
    "is gone. Add an assert that holds where torch is right."
)
MAY_SKIP_THE_GPU = (
    "This script looks for a GPU, so passing without one says nothing of a bug that needs one."
)


def only_prints(target: Target) -> bool:
    """A script needs no assert when the bug is known to be an error, a crash or a hang."""
    return target.checks_nothing and target.signature == Signature()


def of(target: Target, outcome: Outcome) -> list[str]:
    caveats = []
    if only_prints(target) and outcome.symptom is None:
        caveats.append(ASSERTS_NOTHING)
    looks = re.search(r"cuda\.(is_available|device_count)", target.source)
    if looks and outcome.verdict is Verdict.ABSENT:
        caveats.append(MAY_SKIP_THE_GPU)
    return caveats
