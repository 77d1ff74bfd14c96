"""The one way to run a repro. Only this module chooses between real and dry GPUs, and between a
fresh process and a fork of one that has imported torch."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from bugbook import drygpu
from bugbook.catalog.records import WRONG_VALUE, Repro
from bugbook.core import host
from bugbook.drygpu import MAX_GPUS
from bugbook.process import sandbox
from bugbook.verdict.interpreter import Interpreter
from bugbook.verdict.obstacles import LACKS_A_GPU
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.reasons import Reason
from bugbook.verdict.script import Script


@dataclass(frozen=True)
class Runner:
    """Where repros run: on which build, on which GPUs, and in how much memory."""

    python: Path | None = None  # by default, the running interpreter
    dry_gpus: int = 0
    values: bool = True  # whether the CPU computes in the dry GPUs' place
    values_bytes: int | None = None  # that those may take; by default, a share of the memory
    memory_bytes: int | None = None  # by default, most of what is free
    env: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.dry_gpus:
            drygpu.check_count(self.dry_gpus)

    @property
    def evidence(self) -> Evidence:
        return Evidence.DRY_GPU if self.dry_gpus else Evidence.REAL

    def run(self, repro: Repro) -> Outcome:
        """In a fresh process, and again on dry GPUs if it lacked real ones."""
        outcome = self.run_once(repro)
        gpus = self.dry_gpus_after(repro, outcome)
        again = replace(self, dry_gpus=gpus).run_once(repro) if gpus else outcome
        return outcome if again.reason is Reason.UNAVAILABLE else again

    def dry_gpus_after(self, repro: Repro, outcome: Outcome) -> int:
        """How many dry GPUs to try next: 0 if they would not help."""
        if self.dry_gpus or outcome.reason not in LACKS_A_GPU:
            return 0
        script = Script.of(repro.source)
        counted = 2 if "device_count" in script.code else 1
        return min(repro.gpus or max(script.gpus, repro.ranks, counted), MAX_GPUS)

    def run_once(self, repro: Repro) -> Outcome:
        """In a fresh process, on the GPUs that were asked for."""
        env = {**repro.env, **self.env}
        if repro.confined and (why := sandbox.obstacle()):
            return self._unavailable(
                f"its bug.toml has `confined = true`, which needs bubblewrap on Linux, and {why}"
            )
        if self.dry_gpus:
            budget = min(self.values_bytes or sys.maxsize, drygpu.share_for_values(self._memory()))
            try:
                env |= drygpu.environment(
                    self.dry_gpus, self.python, values=self.values, budget=budget
                )
            except drygpu.Unavailable as error:
                return self._unavailable(str(error))
        with Interpreter(self.python, env, confined=repro.confined, dry=bool(self.dry_gpus)) as one:
            return one.run(repro, self._memory())

    def can_fork(self, repro: Repro) -> bool:
        """Whether `repro` cannot tell a fork that has imported torch from a fresh process."""
        plain = not (self.dry_gpus or repro.env or repro.ranks > 1 or _has_modules(repro))
        plain = plain and not (repro.confined and sandbox.obstacle())
        # macOS's own libraries do not survive a fork.
        return plain and sys.platform == "linux" and Script.of(repro.source).can_share_an_import

    @contextmanager
    def sharing_import(self) -> Iterator[Callable[[Repro], Outcome]]:
        """Gives a `run` that imports torch once, for all the repros where that is safe.

        Forks share a heap layout, so they are not independent samples of a memory bug.
        """
        shared: Interpreter | None = None
        imported: Outcome | None = None

        def run(repro: Repro) -> Outcome:
            nonlocal shared, imported
            if not self.can_fork(repro):
                return self.run(repro)
            if not (shared and imported and shared.confined == repro.confined) or (
                shared.dead and imported.torch
            ):
                stack.close()
                shared = Interpreter(
                    self.python, self.env, import_once=True, confined=repro.confined
                )
                # An empty script takes whatever the import prints, or shows that it failed.
                imported = stack.enter_context(shared).run(Repro("", WRONG_VALUE), self._memory())
            if not imported.ran_to_its_end:
                return imported
            outcome = shared.run(repro, self._memory())
            stdout, stderr = imported.stdout + outcome.stdout, imported.stderr + outcome.stderr
            return replace(outcome, stdout=stdout, stderr=stderr)

        with ExitStack() as stack:
            yield run

    def _memory(self) -> int:
        return self.memory_bytes or host.usable_memory()

    def _unavailable(self, why: str) -> Outcome:
        return Outcome(Verdict.CANNOT_RUN, self.evidence, reason=Reason.UNAVAILABLE, about=why)


def _has_modules(repro: Repro) -> bool:
    """Whether it names a module from beside it, which may do anything that a script can."""
    parts = (Path(name).with_suffix("").parts for name in repro.bundle.files if name[-3:] == ".py")
    names = {name for path in parts for name in path}
    return bool(names & set(re.findall(r"(?:import|from|,) +(\w+)", repro.source)))
