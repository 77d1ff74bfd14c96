"""The result of one run: its verdict, its evidence, and what the script printed and used."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

from bugbook.catalog.records import Symptom
from bugbook.core import privacy
from bugbook.drygpu import DeviceEvent
from bugbook.verdict.reasons import ENDED_UNDECIDED, Reason

PASSED = "it ran to the end and passed"
PRINTED = "it printed the wrong output that was reported"


class Evidence(StrEnum):
    REAL = "real"
    DRY_GPU = "dry-gpu"
    REENACTED = "reenacted"


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    ABSENT = "absent"
    DIFFERENT = "different"
    CANNOT_RUN = "cannot-run"


@dataclass(frozen=True)
class Usage:
    """A script's time and peak resident memory, apart from those of importing torch."""

    import_seconds: float
    import_bytes: int
    seconds: float
    peak_bytes: int
    gpu_bytes: int | None = None  # of tensors, if the script used a GPU and lived to tell
    used_gpu: bool = False


@dataclass(frozen=True)
class Outcome:
    """What one run showed: of a repro, a reenactment or a detector's case."""

    verdict: Verdict
    evidence: Evidence
    symptom: Symptom | None = None
    error: str = ""  # an exception's class, a signal's name or an exit status
    message: str = ""  # the first line of that exception, or the last line of stderr
    reason: Reason | None = None  # why there is no verdict, or the limit that stopped it
    about: str = ""  # the limit, feature or build that the reason is about
    torch: str = ""
    stdout: str = ""
    stderr: str = ""
    events: tuple[DeviceEvent, ...] = ()
    usage: Usage | None = field(default=None, compare=False)

    @property
    def ran_to_its_end(self) -> bool:
        """Whether nothing failed, which need not mean that anything passed."""
        return self.verdict is Verdict.ABSENT or self.reason in ENDED_UNDECIDED

    @property
    def took_place(self) -> bool:
        """Whether what it printed tells of the code under test, even without a verdict."""
        undecided = (*ENDED_UNDECIDED, Reason.UNCLAIMED, Reason.CAUGHT)
        return self.verdict is not Verdict.CANNOT_RUN or self.reason in undecided

    @property
    def used_a_real_gpu(self) -> bool:
        return self.evidence is not Evidence.DRY_GPU and bool(self.usage and self.usage.used_gpu)

    @property
    def failure(self) -> str:
        return ": ".join(filter(None, (self.error, self.message)))

    @property
    def headline(self) -> str:
        if self.reason:
            return self.reason.words(self.about)
        return self.failure or (PRINTED if self.symptom is Symptom.OUTPUT else PASSED)

    @property
    def detail(self) -> str:
        """The headline, with the error that a reason was read from."""
        return f"{self.headline} ({self.failure})" if self.reason and self.error else self.headline

    def with_text(self, change: Callable[[str], str]) -> Self:
        """Apply `change` to every text that came from the script or the machine."""
        names = ("error", "message", "about", "stdout", "stderr")
        texts: dict[str, Any] = {name: change(getattr(self, name)) for name in names}
        return replace(self, **texts)

    def scrubbed(self, source: str) -> Self:
        """Remove secrets and this machine's names. `source` is the script that ran."""
        return self.with_text(lambda text: privacy.scrub_output(text, source))

    def undecided(self, reason: Reason, about: str = "") -> Self:
        """Turn the verdict into `cannot-run`, for this reason."""
        return replace(self, verdict=Verdict.CANNOT_RUN, symptom=None, reason=reason, about=about)
