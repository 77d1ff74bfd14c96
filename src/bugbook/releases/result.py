"""One cell of the matrix: what one script did on one build."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from bugbook.releases.versions import release_of
from bugbook.verdict.outcome import Outcome, Verdict

CONDA, PYPI = "conda-forge", "PyPI"  # the first word of a published build's name
INSTALLED = "installed"  # the running interpreter's `environment`, the same on every machine

# Of several runs, the first verdict in this order is the result. One failure proves a bug, and
# a run that could not finish keeps the others from proving its absence.
_PRECEDENCE = (Verdict.REPRODUCED, Verdict.DIFFERENT, Verdict.CANNOT_RUN, Verdict.ABSENT)


@dataclass(frozen=True)
class Result(Outcome):
    """An outcome, with where it came from and how often it was seen."""

    target: str = ""
    build: str = ""  # such as "conda-forge cpu_mkl_py311h249faf5_100"
    failures: int = 0  # runs that failed in any way
    runs: int = 0  # 0 when the build could not be had
    package: str = "torch"  # the one that was varied
    package_version: str = ""  # when that is not torch
    environment: str = ""  # empty for a published build, and a digest for a --python
    observed: bool = False  # whether its checks were watched, which early histories lack
    processor: str = ""  # that it ran on, for a script that prints times

    @property
    def version(self) -> str:
        return self.torch if self.package == "torch" else self.package_version

    @property
    def release(self) -> str:
        return release_of(self.torch) if self.package == "torch" else self.package_version

    @property
    def flaky(self) -> bool:
        return 0 < self.failures < self.runs

    def to_json(self) -> dict[str, Any]:
        table = msgspec.to_builtins(self)
        del table["usage"]  # it differs from run to run
        return {"target": self.target, "torch": self.torch, "detail": self.detail, **table}


def combine(results: Sequence[Result]) -> Result:
    """One result for several runs of one script on one build."""
    ran = [result for result in results if result.runs] or results
    return replace(
        min(ran, key=lambda result: _PRECEDENCE.index(result.verdict)),
        failures=sum(result.failures for result in ran),
        runs=sum(result.runs for result in ran),
    )
