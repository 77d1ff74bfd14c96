"""history.json: what the scripts of a bug did on each release. Only the matrix writes it."""

import dataclasses
import datetime
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bugbook import catalog
from bugbook.errors import UsageError
from bugbook.files import prepare_folder, write_whole
from bugbook.model import Signature, Symptom, Verdict
from bugbook.releases.result import CONDA, PYPI, Result
from bugbook.releases.summary import Summary, summarise
from bugbook.releases.targets import Target, digest, read_script, scripts_of
from bugbook.releases.versions import order, parse, release_of

FORMAT = 1
NAME = "history.json"


@dataclass(frozen=True)
class Record:
    """One script's results, oldest release first."""

    script: str
    sha256: str
    date: str  # of the latest recording
    dry_gpus: int
    signature: Signature
    results: tuple[Result, ...]

    def on(self, version: str) -> Result | None:
        """What is recorded for this version of torch, whichever build of it ran."""
        return next((r for r in self.results if r.release == release_of(version)), None)

    @property
    def summary(self) -> Summary:
        return summarise(self.results)


@dataclass(frozen=True)
class History:
    records: Mapping[str, Record]  # by the script's file name

    def on(self, version: str, script: str = "repro.py") -> Result | None:
        return self.records[script].on(version) if script in self.records else None


def load(folder: Path) -> History | None:
    """None when nothing has been recorded. `stale` says whether the records still hold."""
    path = folder / NAME
    if not path.exists():
        return None
    try:
        table = json.loads(path.read_bytes())
        if table["format"] != FORMAT:
            raise UsageError(
                f"{path}: format {table['format']!r} is not {FORMAT}, which this bugbook reads."
            )
        return History({entry["script"]: _from_json(entry) for entry in table["records"]})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} is damaged ({type(error).__name__}: {error}). Delete it and record it again."
        ) from error


def stale(folder: Path) -> dict[str, str]:
    """For each script in a bug's folder whose record is missing or out of date, why."""
    history = load(folder)
    records = history.records if history else {}
    scripts = {path.name: path for path in scripts_of(folder)}
    reasons = dict.fromkeys(records.keys() - scripts, "it is recorded but no longer exists")
    for name, path in scripts.items():
        if name not in records:
            reasons[name] = "it has not been recorded"
        elif records[name].sha256 != digest(read_script(path)):
            reasons[name] = "it has changed since it was recorded"
        elif name == "repro.py" and records[name].signature != catalog.load(folder).signature:
            reasons[name] = "its signature in bug.toml has changed since it was recorded"
    return reasons


def check_recordable(target: Target, dry_gpus: int) -> None:
    """Refuse before the work what `record` could not store after it."""
    if not target.bug or target.path not in scripts_of(target.bug.folder):
        raise UsageError(
            f"cannot record {target.name}: it must be a repro.py or repro_*.py beside a bug.toml."
        )
    if target.path == target.bug.repro and target.signature != target.bug.signature:
        raise UsageError("--record judges repro.py by the signature in bug.toml. Drop --match.")
    prepare_folder(target.bug.folder)
    earlier = _current_record(target)
    if earlier and earlier.dry_gpus != dry_gpus:
        how = f"with --dry-gpus {earlier.dry_gpus}" if earlier.dry_gpus else "without --dry-gpus"
        raise UsageError(
            f"{target.name} was recorded {how}. Do the same, or delete "
            f"{target.bug.folder / NAME} to start again."
        )


def record(target: Target, results: Sequence[Result], dry_gpus: int) -> Path:
    """Add `results` to the script's record, which starts afresh if the script has changed."""
    folder, name = target.path.parent, target.path.name
    earlier = _current_record(target)
    merged = {result.release: result for result in (earlier.results if earlier else ())}
    for result in results:
        # A release that cannot run today does not undo what it did when it could.
        known = merged.get(result.release, result).verdict is not Verdict.CANNOT_RUN
        if parse(result.torch) and not (known and result.verdict is Verdict.CANNOT_RUN):
            published = result.build.partition(" ")[0] in ("", CONDA, PYPI)
            build = result.build if published else "local build"  # and not a path
            merged[result.release] = dataclasses.replace(result, target=name, build=build)
    history = load(folder)
    records = dict(history.records if history else {})
    records[name] = Record(
        script=name,
        sha256=target.sha256,
        date=datetime.datetime.now(datetime.UTC).date().isoformat(),
        dry_gpus=dry_gpus,
        signature=target.signature,
        results=tuple(merged[release] for release in sorted(merged, key=order)),
    )
    kept = [records[path.name] for path in scripts_of(folder) if path.name in records]
    table = {"format": FORMAT, "records": [dataclasses.asdict(entry) for entry in kept]}
    write_whole(folder / NAME, json.dumps(table, indent=1) + "\n")
    return folder / NAME


def _current_record(target: Target) -> Record | None:
    history = load(target.path.parent)
    found = history.records.get(target.path.name) if history else None
    if found and (found.sha256, found.signature) == (target.sha256, target.signature):
        return found
    return None


def _from_json(entry: Mapping[str, Any]) -> Record:
    signature = entry["signature"]
    typed = {
        "signature": Signature(tuple(map(Symptom, signature["symptoms"])), signature["pattern"]),
        "results": tuple(map(Result.from_json, entry["results"])),
    }
    return Record(**{**entry, **typed})
