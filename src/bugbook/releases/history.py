"""Read history.json: what the scripts of a bug did on each release. `recording` writes it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from packaging.utils import canonicalize_version

from bugbook.catalog import discovery
from bugbook.catalog.records import ANY_BUT_A_HANG, WRONG_VALUE, Signature
from bugbook.catalog.targets import Target, code_of, digest, read_script, scripts_of
from bugbook.core import stored
from bugbook.core.errors import UsageError
from bugbook.releases.inputs import Inputs
from bugbook.releases.result import INSTALLED, Result
from bugbook.releases.summary import Summary, summarise
from bugbook.releases.versions import order, release_of
from bugbook.verdict.judge import compare_builds
from bugbook.verdict.outcome import Verdict
from bugbook.verdict.reasons import ENDED_UNDECIDED, Reason
from bugbook.verdict.script import Script

FORMAT = 2
NAME = "history.json"
_DECIDED = (Verdict.REPRODUCED, Verdict.ABSENT)


@dataclass(frozen=True)
class ScriptState:
    """All that a script's verdicts depend on, apart from the build."""

    source: str
    signature: Signature | None  # None where any will do
    inputs: Inputs

    @classmethod
    def on_disk(cls, path: Path) -> Self:
        signature = discovery.load(path.parent).signature if path.name == "repro.py" else None
        return cls(read_script(path), signature, Inputs(path.parent))

    @classmethod
    def of(cls, target: Target) -> Self:
        return cls(target.source, target.signature, Inputs(target.path.parent, target.bundle))


@dataclass(frozen=True)
class ScriptHistory:
    """One script's results, oldest release first: an entry of the file's `records`."""

    script: str
    sha256: str
    date: str  # of the latest recording
    dry_gpus: int
    signature: Signature
    results: tuple[Result, ...]
    code_sha256: str = ""  # without the comments, which may change
    package: str = "torch"
    inputs: dict[str, tuple[str, ...]] = field(default_factory=dict)  # see `Inputs.of`
    # The entry as it was read, with the user's own keys.
    table: stored.Table = field(default_factory=dict, compare=False, repr=False)

    def on(self, version: str, environment: str = "") -> Result | None:
        """The result for this version: from `environment` if there is one, or else the latest."""
        spelling = release_of if self.package == "torch" else canonicalize_version
        found = [one for one in self.results if spelling(one.release) == spelling(version)]
        preferred = (environment, environment and INSTALLED)
        return min(found[::-1], key=lambda r: [r.environment != e for e in preferred], default=None)

    def contradicted_by(self, verdict: Verdict, version: str, environment: str) -> Result | None:
        """The recorded result that disagrees with `verdict`, if any."""
        known = self.on(version, environment)
        decided = [result for result in self.results if result.verdict in _DECIDED]
        # A library's regression comes in a version that has not been recorded yet.
        if not known and self.package != "torch" and verdict is not Verdict.ABSENT and decided:
            newest = decided[-1]
            fixed = newest.verdict is Verdict.ABSENT and order(version) >= order(newest.release)
            known = newest if fixed else None
        if not known or known.flaky or known not in decided or verdict is Verdict.CANNOT_RUN:
            return None
        return None if verdict is known.verdict else known

    def why_stale(self, state: ScriptState) -> str | None:
        """Why these are not the results of a script in that state, or None if they are."""
        if not self._has_the_code_of(state.source):
            return "it has changed since it was recorded"
        if state.signature and state.signature != self.signature:
            return "its signature has changed since it was recorded"
        if name := state.inputs.changed(self.inputs):
            return f"{name} has changed since it was recorded"
        return None

    def _has_the_code_of(self, source: str) -> bool:
        try:
            return self.sha256 == digest(source) or self.code_sha256 == digest(code_of(source))
        except (SyntaxError, ValueError):
            return False

    @property
    def affected(self) -> str:
        """The summary in words, which name the package unless it is torch."""
        return (
            str(self.summary) if self.package == "torch" else f"in {self.package}: {self.summary}"
        )

    @property
    def only_prints(self) -> bool:
        """Whether what it printed is all the evidence."""
        return not self.summary.affected and any(r.reason in ENDED_UNDECIDED for r in self.results)

    @property
    def summary(self) -> Summary:
        return summarise(self.results)


@dataclass(frozen=True)
class HistoryFile:
    records: list[ScriptHistory]  # each script's latest
    earlier: list[ScriptHistory] = field(default_factory=list)  # set aside, the latest first
    table: stored.Table = field(default_factory=dict)  # as it was read, with the user's own keys

    def candidates(self, path: Path) -> list[ScriptHistory]:
        """The script's own histories, and then those that it may have had under another name."""
        every = [*self.records, *self.earlier]
        own = [one for one in every if one.script == path.name]
        return own + [one for one in every if not (path.parent / one.script).exists()]


def read(folder: Path) -> HistoryFile:
    if not (folder / NAME).exists():
        return HistoryFile([])
    advice = "It is damaged. Mend it, or move it away and record it again."
    return stored.read(folder / NAME, HistoryFile, FORMAT, prepare=_prepare, advice=advice)


def load(folder: Path) -> dict[str, ScriptHistory]:
    """For each script, its up-to-date history, or else its latest. `stale` says which."""
    file = read(folder)
    found = {one.script: one for one in file.records}
    for path in scripts_of(folder):
        with suppress(UsageError):  # no history is up to date for a script that cannot be read
            state = ScriptState.on_disk(path)
            if one := first_up_to_date(file.candidates(path), state):
                if one.script != path.name:
                    found.pop(one.script, None)
                found[path.name] = _rejudged(one, state.source)
    return found


def stale(folder: Path) -> dict[str, str]:
    """For each script in a bug's folder whose history is missing or out of date, why."""
    histories, scripts = load(folder), {path.name: path for path in scripts_of(folder)}
    reasons = dict.fromkeys(histories.keys() - scripts, "it is recorded but no longer exists")
    for name, path in scripts.items():
        if name not in histories:
            reasons[name] = "it has not been recorded"
        elif why := histories[name].why_stale(ScriptState.on_disk(path)):
            reasons[name] = why
    return reasons


def current(target: Target) -> ScriptHistory | None:
    """The history of this very script, signature and helpers, however long ago it was made."""
    candidates = read(target.path.parent).candidates(target.path)
    found = first_up_to_date((one for one in candidates if one.results), ScriptState.of(target))
    return found and _rejudged(found, target.source)


def expected(target: Target) -> ScriptHistory | None:
    """Like `current`, but also after an edit to a helper, which may be the code under test."""
    if found := current(target):
        return found
    candidates = read(target.path.parent).candidates(target.path)
    return first_up_to_date((replace(one, inputs={}) for one in candidates), ScriptState.of(target))


def first_up_to_date(
    histories: Iterable[ScriptHistory], state: ScriptState
) -> ScriptHistory | None:
    return next((one for one in histories if not one.why_stale(state)), None)


def _rejudged(history: ScriptHistory, source: str) -> ScriptHistory:
    """Judge the results together. Old files have `absent` for a script that only prints."""
    can_fail = re.search(r"assert(?!s\b)|\braise\b|exit\(|gradcheck", Script.of(source).code)
    only_prints = not can_fail and history.signature in (Signature(), ANY_BUT_A_HANG, WRONG_VALUE)
    results = [
        result.undecided(Reason.CHECKS_NOTHING)
        if only_prints and result.verdict is Verdict.ABSENT and not result.observed
        else result
        for result in history.results
    ]
    return replace(history, results=tuple(compare_builds(results)))


def _prepare(table: stored.Table) -> stored.Table:
    """Migrate format 1, and give the file and each of its entries its own `table`."""
    if table["format"] == 1:
        for entry in table["records"]:
            entry["results"] = [{**result, **_split_detail(result)} for result in entry["results"]]
    return {
        "records": [{**entry, "table": entry} for entry in table["records"]],
        "earlier": [{**entry, "table": entry} for entry in table.get("earlier", ())],
        "table": table,
    }


def _split_detail(result: stored.Table) -> stored.Table:
    """Format 1 kept a result's reason and its error as one sentence."""
    detail, parts = str(result["detail"]), {}
    if result["verdict"] == Verdict.CANNOT_RUN or result["symptom"] == "timeout":
        found = re.fullmatch(r"(?s)(.*?) \((.+)\)", detail)
        about, detail = found.groups() if found else (detail, "")
        parts = {"reason": Reason.RECORDED, "about": about}
    elif result["verdict"] == Verdict.ABSENT:
        detail = ""
    error, _, message = detail.partition(": ")
    return {**parts, "error": error, "message": message}
