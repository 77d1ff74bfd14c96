"""What a repro's passing does not show."""

from bugbook.core.records import Outcome, Verdict
from bugbook.core.targets import Target

ASSERTS_NOTHING = (
    "This script asserts nothing, so a run that ends without an error does not show that the bug "
    "is gone. Add an assert that holds where torch is right."
)
MAY_SKIP_THE_GPU = (
    "This script looks for a GPU, so passing without one says nothing of a bug that needs one."
)


def of(target: Target, outcome: Outcome) -> list[str]:
    unchecked = target.only_prints and outcome.symptom is None
    return [ASSERTS_NOTHING] * unchecked + of_a_pass(target, outcome)


def of_a_pass(target: Target, outcome: Outcome) -> list[str]:
    return [MAY_SKIP_THE_GPU] * (target.looks_for_a_gpu and outcome.verdict is Verdict.ABSENT)
