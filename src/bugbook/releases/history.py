"""history.json: what the scripts of a bug did on each release. Only the matrix writes it."""

import dataclasses
import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_version

from bugbook.core import catalog, stored
from bugbook.core.errors import UsageError
from bugbook.core.files import prepare_folder
from bugbook.core.reasons import Reason
from bugbook.core.records import Signature, Verdict
from bugbook.core.targets import Target, code_of, digest, read_script, scripts_of
from bugbook.releases.result import CONDA, INSTALLED, PYPI, Result
from bugbook.releases.summary import Summary, summarise
from bugbook.releases.versions import order, parse, release_of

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

    @property
    def affected(self) -> str:
        """The summary in words, which name the package unless it is torch."""
        return (
            str(self.summary) if self.package == "torch" else f"in {self.package}: {self.summary}"
        )

    @property
    def summary(self) -> Summary:
        return summarise(self.results)


@dataclass(frozen=True)
class _File:
    records: list[Record]


def load(folder: Path) -> dict[str, Record]:
    """Each record, by its script's name. `stale` says whether they still hold."""
    if not (folder / NAME).exists():
        return {}
    advice = "It is damaged. Delete it and record it again."
    found = stored.read(folder / NAME, _File, FORMAT, prepare=_migrate, advice=advice)
    return {record.script: record for record in found.records}


def stale(folder: Path) -> dict[str, str]:
    """For each script in a bug's folder whose record is missing or out of date, why."""
    records, scripts = load(folder), {path.name: path for path in scripts_of(folder)}
    reasons = dict.fromkeys(records.keys() - scripts, "it is recorded but no longer exists")
    for name, path in scripts.items():
        if name not in records:
            reasons[name] = "it has not been recorded"
        elif not records[name].covers(read_script(path)):
            reasons[name] = "it has changed since it was recorded"
        elif name == "repro.py" and records[name].signature != catalog.load(folder).signature:
            reasons[name] = "its signature in bug.toml has changed since it was recorded"
    return reasons


def current(target: Target) -> Record | None:
    """The script's record, unless the script or its signature has changed since."""
    found = load(target.path.parent).get(target.path.name)
    holds = (
        found
        and found.results
        and found.covers(target.source)
        and found.signature == target.signature
    )
    return found if holds else None


def check_recordable(target: Target, dry_gpus: int, package: str = "torch") -> None:
    """Refuse before the work what `record` could not store after it."""
    if not target.bug or target.path not in scripts_of(target.bug.folder):
        raise UsageError(
            f"cannot record {target.name}: it must be a repro.py or repro_*.py beside a bug.toml."
        )
    if target.path == target.bug.repro and target.signature != target.bug.signature:
        raise UsageError("--record judges repro.py by the signature in bug.toml. Drop --match.")
    prepare_folder(target.bug.folder)
    earlier = current(target)
    if earlier and earlier.dry_gpus != dry_gpus:
        how = f"with --dry-gpus {earlier.dry_gpus}" if earlier.dry_gpus else "without --dry-gpus"
    elif earlier and earlier.package != package:
        how = "for torch" if earlier.package == "torch" else f"with --package {earlier.package}"
    else:
        return
    raise UsageError(
        f"{target.name} was recorded {how}. Do the same, or delete "
        f"{target.bug.folder / NAME} to start again."
    )


def record(target: Target, results: Sequence[Result], dry_gpus: int) -> Path | None:
    """Add `results` to the script's record, which starts afresh if its code has changed.

    Returns the file, or None when no result is of a known version.
    """
    if not any(parse(result.version) for result in results):
        return None
    folder, name, package = target.path.parent, target.path.name, results[0].package
    with stored.locked(folder):
        check_recordable(target, dry_gpus, package)
        earlier = current(target)
        named = [dataclasses.replace(result, target=name) for result in results]
        records = load(folder)
        records[name] = Record(
            script=name,
            sha256=digest(target.source),
            date=datetime.datetime.now(datetime.UTC).date().isoformat(),
            dry_gpus=dry_gpus,
            signature=target.signature,
            results=_merged(earlier.results if earlier else (), named),
            code_sha256=digest(code_of(target.source)),
            package=package,
        )
        kept = [records[path.name] for path in scripts_of(folder) if path.name in records]
        tables = [vars(one) | {"results": [r.to_json() for r in one.results]} for one in kept]
        stored.write(folder / NAME, {"records": tables}, FORMAT)
    return folder / NAME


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
    return table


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
