"""history.json: what the scripts of a bug did on each release. Only the matrix writes it."""

import dataclasses
import datetime
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_version

from bugbook.catalog import discovery
from bugbook.catalog.records import ANY_BUT_A_HANG, WRONG_VALUE, Signature
from bugbook.catalog.targets import Target, code_of, digest, read_script, scripts_of
from bugbook.core import stored
from bugbook.core.errors import UsageError
from bugbook.core.files import prepare_folder
from bugbook.core.locks import locked
from bugbook.releases.inputs import Inputs
from bugbook.releases.result import CONDA, INSTALLED, PYPI, Result
from bugbook.releases.summary import Summary, summarise
from bugbook.releases.versions import order, parse, release_of
from bugbook.verdict.judge import beside_each_other
from bugbook.verdict.outcome import Verdict
from bugbook.verdict.reasons import ENDED_UNDECIDED, Reason
from bugbook.verdict.script import Script

FORMAT = 2
NAME = "history.json"
_DECIDED = (Verdict.REPRODUCED, Verdict.ABSENT)


@dataclass(frozen=True)
class Record:
    """One script's results, oldest release first."""

    script: str
    sha256: str
    date: str  # of the latest recording
    dry_gpus: int
    signature: Signature
    results: tuple[Result, ...]
    code_sha256: str = ""  # without the comments, which may change
    package: str = "torch"
    inputs: dict[str, tuple[str, ...]] = field(default_factory=dict)  # see `Inputs.of`

    def on(self, version: str, environment: str = "") -> Result | None:
        """The result for this version: from `environment` if there is one, or else the latest."""
        if self.package == "torch":
            found = [result for result in self.results if result.release == release_of(version)]
        else:
            found = [
                r
                for r in self.results
                if canonicalize_version(r.release) == canonicalize_version(version)
            ]
        preferred = (environment, environment and INSTALLED)
        return min(found[::-1], key=lambda r: [r.environment != e for e in preferred], default=None)

    def contradicted_by(self, verdict: Verdict, version: str, environment: str) -> Result | None:
        """The recorded result that `verdict` cannot be squared with, if any."""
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

    def covers(self, source: str) -> bool:
        try:
            return self.sha256 == digest(source) or self.code_sha256 == digest(code_of(source))
        except (SyntaxError, ValueError):
            return False

    def why_stale(self, source: str, signature: Signature | None, inputs: Inputs) -> str | None:
        """Why these results are not those of this script. With no `signature`, any will do."""
        if not self.covers(source):
            return "it has changed since it was recorded"
        if signature and signature != self.signature:
            return "its signature has changed since it was recorded"
        if name := inputs.changed(self.inputs):
            return f"{name} has changed since it was recorded"
        return None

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
class _File:
    records: list[Record]  # each script's latest
    earlier: list[Record] = field(default_factory=list)  # set aside, the latest first
    table: stored.Table = field(default_factory=dict)  # all of it, with keys that we do not know

    def of(self, path: Path) -> list[Record]:
        """The script's own records, and then those that it may have had under another name."""
        every = [*self.records, *self.earlier]
        own = [record for record in every if record.script == path.name]
        return own + [record for record in every if not (path.parent / record.script).exists()]


def _read(folder: Path) -> _File:
    if not (folder / NAME).exists():
        return _File([])
    advice = "It is damaged. Mend it, or move it away and record it again."
    return stored.read(folder / NAME, _File, FORMAT, prepare=_migrate, advice=advice)


def load(folder: Path) -> dict[str, Record]:
    """For each script, the record that holds for it, or else its latest. `stale` says which."""
    file = _read(folder)
    found = {record.script: record for record in file.records}
    for path in scripts_of(folder):
        with suppress(UsageError):  # a script that cannot be read has no record that holds
            if record := _holding(file.of(path), *_as_it_stands(path)):
                if record.script != path.name:
                    found.pop(record.script, None)
                found[path.name] = _judged(record, read_script(path))
    return found


def stale(folder: Path) -> dict[str, str]:
    """For each script in a bug's folder whose record is missing or out of date, why."""
    records, scripts = load(folder), {path.name: path for path in scripts_of(folder)}
    reasons = dict.fromkeys(records.keys() - scripts, "it is recorded but no longer exists")
    for name, path in scripts.items():
        if name not in records:
            reasons[name] = "it has not been recorded"
        elif why := records[name].why_stale(*_as_it_stands(path)):
            reasons[name] = why
    return reasons


def current(target: Target) -> Record | None:
    """The record of this very script, signature and helpers, however long ago it was made."""
    records = _read(target.path.parent).of(target.path)
    found = _holding((record for record in records if record.results), *_as_it_runs(target))
    return found and _judged(found, target.source)


def _judged(record: Record, source: str) -> Record:
    """Its results taken together. An early history has `absent` for a script that only prints."""
    can_fail = re.search(r"assert(?!s\b)|\braise\b|exit\(|gradcheck", Script.of(source).code)
    only_prints = not can_fail and record.signature in (Signature(), ANY_BUT_A_HANG, WRONG_VALUE)
    results = [
        result.undecided(Reason.CHECKS_NOTHING)
        if only_prints and result.verdict is Verdict.ABSENT and not result.observed
        else result
        for result in record.results
    ]
    return dataclasses.replace(record, results=tuple(beside_each_other(results)))


def expected(target: Target) -> Record | None:
    """What a verdict is held to, even after a helper's edit: that may be the code under test."""
    records = _read(target.path.parent).of(target.path)
    return current(target) or _holding(
        (dataclasses.replace(record, inputs={}) for record in records), *_as_it_runs(target)
    )


def _as_it_stands(path: Path) -> tuple[str, Signature | None, Inputs]:
    signature = discovery.load(path.parent).signature if path.name == "repro.py" else None
    return read_script(path), signature, Inputs(path.parent)


def _as_it_runs(target: Target) -> tuple[str, Signature, Inputs]:
    return target.source, target.signature, Inputs(target.path.parent, target.bundle)


def _holding(
    records: Iterable[Record], source: str, signature: Signature | None, inputs: Inputs
) -> Record | None:
    return next((one for one in records if not one.why_stale(source, signature, inputs)), None)


def check_recordable(target: Target, dry_gpus: int, package: str = "torch") -> None:
    """Refuse before the work what `record` could not store after it."""
    if not target.bug or target.path not in scripts_of(target.bug.folder):
        raise UsageError(
            f"cannot record {target.name}: it must be a repro.py or repro_*.py beside a bug.toml."
        )
    if target.path == target.bug.repro and target.signature != target.bug.signature:
        raise UsageError("--record judges repro.py by the signature in bug.toml. Drop --match.")
    prepare_folder((target.bug.folder / NAME).resolve().parent)
    earlier = current(target)
    if earlier and earlier.dry_gpus != dry_gpus:
        how = f"with --dry-gpus {earlier.dry_gpus}" if earlier.dry_gpus else "without --dry-gpus"
    elif earlier and earlier.package != package:
        how = "for torch" if earlier.package == "torch" else f"with --package {earlier.package}"
    else:
        return
    raise UsageError(
        f"{target.name} was recorded {how}. Do the same, or remove its record from "
        f"{target.bug.folder / NAME} to start again."
    )


def record(target: Target, results: Sequence[Result], dry_gpus: int) -> list[str]:
    """Add `results` to the record that holds for the script, or start one. Says what it did."""
    if not any(parse(result.version) for result in results):
        return [f"Nothing to record for {target.name}."]
    folder, name, package = target.path.parent, target.path.name, results[0].package
    with locked((folder / NAME).resolve().parent):
        check_recordable(target, dry_gpus, package)
        file, (source, signature, inputs) = _read(folder), _as_it_runs(target)
        old = _holding(file.of(target.path), source, signature, inputs)
        named = [dataclasses.replace(result, target=name) for result in results]
        new = Record(
            script=name,
            sha256=digest(source),
            date=datetime.datetime.now(datetime.UTC).date().isoformat(),
            dry_gpus=dry_gpus,
            signature=signature,
            results=_merged(old.results if old else (), named),
            code_sha256=digest(code_of(source)),
            package=package,
            inputs={key: its for key, its in inputs.of(source).items() if key != NAME},
        )
        others = {path.name for path in scripts_of(folder)} - {name}
        aside = [one for one in file.records if one is not old and one.script not in others]
        records = [new, *(one for one in file.records if one.script in others)]
        earlier = [one for one in (*aside, *file.earlier) if one is not old]
        _write(folder, file, old, records, earlier)
    lines = [f"Recorded {name} in {folder / NAME}."]
    for one in aside:
        why = one.why_stale(source, signature, inputs) or "its earlier results hold again"
        lines.append(
            f"Set aside {len(one.results)} result(s) of {one.script}, because "
            f"{why if one.script == name else 'no script has that name now'}. "
            'They stay in the file, under "earlier".'
        )
    return lines


def _write(
    folder: Path, file: _File, old: Record | None, records: list[Record], earlier: list[Record]
) -> None:
    """`records[0]` takes the place of `old`. The rest is written back as it was read."""
    entries = [*file.table.get("records", ()), *file.table.get("earlier", ())]
    as_read = dict(zip(map(id, (*file.records, *file.earlier)), entries, strict=True))
    new, entry = records[0], as_read.get(id(old), {})
    kept = dict(zip(old.results, entry["results"], strict=True)) if old else {}
    results = [result.to_json() | kept.get(result, {}) for result in new.results]
    as_read[id(new)] = entry | vars(new) | {"results": results}
    table = {key: value for key, value in file.table.items() if key not in ("format", "earlier")}
    table["records"] = [as_read[id(one)] for one in sorted(records, key=lambda one: one.script)]
    if earlier:
        table["earlier"] = [as_read[id(one)] for one in earlier]
    stored.write(folder / NAME, table, FORMAT)


def _merged(earlier: Sequence[Result], new: Sequence[Result]) -> tuple[Result, ...]:
    merged = {(result.release, result.environment): result for result in earlier}
    for result in new:
        key = (result.release, result.environment)
        # A release that cannot run today does not undo what it did when it could.
        same = (old for old in merged.values() if old.release == result.release)
        known = any(old.verdict is not Verdict.CANNOT_RUN for old in same)
        if parse(result.version) and not (known and result.verdict is Verdict.CANNOT_RUN):
            unnamed = merged.get((result.release, ""))
            if unnamed and unnamed.build == "local build":  # format 1 did not say which
                del merged[result.release, ""]
            merged.pop(key, None)  # so that the latest of a release comes last
            merged[key] = dataclasses.replace(result, build=_without_path(result.build))
    return tuple(sorted(merged.values(), key=lambda result: order(result.release)))


def _without_path(build: str) -> str:
    if build.partition(" ")[0] in ("", CONDA, PYPI):
        return build
    added = re.search(r" with [\w.-]+==[^/]*$", build)
    return f"local build{added[0] if added else ''}"


def _migrate(table: stored.Table) -> stored.Table:
    if table["format"] == 1:
        for entry in table["records"]:
            entry["results"] = [{**result, **_split_detail(result)} for result in entry["results"]]
    return {**table, "table": table}


def _split_detail(result: stored.Table) -> dict[str, Any]:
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
