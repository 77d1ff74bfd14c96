"""Where and how a command runs its repro."""

from dataclasses import dataclass
from pathlib import Path

from bugbook.errors import UsageError
from bugbook.isolate.dry import run_script_dry
from bugbook.isolate.dry.runtime import MAX_GPUS
from bugbook.isolate.process import Limits
from bugbook.isolate.script import run_script
from bugbook.model import Evidence, Outcome, Signature


@dataclass(frozen=True)
class Runner:
    seconds: float = 120
    dry_gpus: int = 0
    python: Path | None = None  # by default, the running interpreter

    def __post_init__(self) -> None:
        if self.dry_gpus > MAX_GPUS:
            raise UsageError(f"--dry-gpus can be at most {MAX_GPUS}, not {self.dry_gpus}.")

    def run(self, source: str, signature: Signature | None = None) -> Outcome:
        """In a fresh process."""
        signature, limits = signature or Signature(), Limits(self.seconds)
        if self.dry_gpus:
            return run_script_dry(
                source, signature, self.dry_gpus, python=self.python, limits=limits
            )
        return run_script(source, signature, Evidence.REAL, python=self.python, limits=limits)
