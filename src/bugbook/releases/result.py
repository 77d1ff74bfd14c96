"""One cell of the matrix: what one script did on one build."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bugbook.model import DeviceEvent, Evidence, Outcome, Symptom, Verdict
from bugbook.releases.versions import release_of

CONDA, PYPI = "conda-forge", "PyPI"  # the first word of a published build's name

# Of several runs, the first verdict in this order speaks for all. One failure proves a bug, and
# a run that could not finish keeps the others from proving its absence.
_WEIGHT = (Verdict.REPRODUCED, Verdict.DIFFERENT, Verdict.CANNOT_RUN, Verdict.ABSENT)


@dataclass(frozen=True)
class Result:
    target: str
    torch: str  # as the child reported it, or else as it was asked for
    build: str  # where it came from, such as "conda-forge cpu_mkl_py311h249faf5_100"
    verdict: Verdict
    evidence: Evidence
    symptom: Symptom | None = None
    detail: str = ""
    failures: int = 0  # runs that failed in any way
    runs: int = 0  # 0 when the build could not be had
    stdout: str = ""
    stderr: str = ""
    events: tuple[DeviceEvent, ...] = ()

    @property
    def release(self) -> str:
        return release_of(self.torch)

    @property
    def flaky(self) -> bool:
        return 0 < self.failures < self.runs

    @property
    def outcome(self) -> Outcome:
        return Outcome(
            self.verdict,
            self.evidence,
            self.symptom,
            self.detail,
            self.torch,
            self.stdout,
            self.stderr,
            self.events,
        )

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, table: Mapping[str, Any]) -> "Result":
        typed = {
            "verdict": Verdict(table["verdict"]),
            "evidence": Evidence(table["evidence"]),
            "symptom": table["symptom"] and Symptom(table["symptom"]),
            "events": tuple(map(_event, table["events"])),
        }
        result = cls(**{**table, **typed})
        for field in dataclasses.fields(cls):
            if field.type in (str, int) and type(getattr(result, field.name)) is not field.type:
                raise TypeError(f"{field.name} has the wrong type")
        return result


def _event(table: Mapping[str, Any]) -> DeviceEvent:
    shape = {name: tuple(table[name]) for name in ("grid", "block")}
    return DeviceEvent(**{**table, **shape})


def combine(results: Sequence[Result]) -> Result:
    """One result for several runs of one script on one build."""
    ran = [result for result in results if result.runs] or results
    return dataclasses.replace(
        min(ran, key=lambda result: _WEIGHT.index(result.verdict)),
        failures=sum(result.failures for result in ran),
        runs=sum(result.runs for result in ran),
    )
