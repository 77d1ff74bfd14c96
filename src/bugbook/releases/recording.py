"""Add the results of a matrix to a bug's history.json, and keep all else that the file holds."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bugbook.catalog.targets import Target, code_of, digest, scripts_of
from bugbook.core import stored
from bugbook.core.errors import UsageError
from bugbook.core.files import prepare_folder
from bugbook.core.locks import locked
from bugbook.releases import history
from bugbook.releases.history import NAME, ScriptHistory, ScriptState
from bugbook.releases.result import CONDA, PYPI, Result
from bugbook.releases.versions import order, parse
from bugbook.verdict.outcome import Verdict

_LEVELS = 4  # the file, its records, a record and its results, so that a result is one line


def check_recordable(target: Target, dry_gpus: int, package: str = "torch") -> None:
    """Refuse before the work what `record` could not store after it."""
    if not target.bug or target.path not in scripts_of(target.bug.folder):
        raise UsageError(
            f"cannot record {target.name}: it must be a repro.py or repro_*.py beside a bug.toml."
        )
    if target.path == target.bug.repro and target.signature != target.bug.signature:
        raise UsageError("--record judges repro.py by the signature in bug.toml. Drop --match.")
    prepare_folder((target.bug.folder / NAME).resolve().parent)
    old = history.current(target)
    if old and old.dry_gpus != dry_gpus:
        how = f"with --dry-gpus {old.dry_gpus}" if old.dry_gpus else "without --dry-gpus"
    elif old and old.package != package:
        how = "for torch" if old.package == "torch" else f"with --package {old.package}"
    else:
        return
    raise UsageError(
        f"{target.name} was recorded {how}. Do the same, or remove its record from "
        f"{target.bug.folder / NAME} to start again."
    )


def record(target: Target, results: Sequence[Result], dry_gpus: int) -> list[str]:
    """Add `results` to the script's up-to-date history, or start one. Returns what to tell."""
    if not any(parse(result.version) for result in results):
        return [f"Nothing to record for {target.name}."]
    folder, name, package = target.path.parent, target.path.name, results[0].package
    with locked((folder / NAME).resolve().parent):
        check_recordable(target, dry_gpus, package)
        file, state = history.read(folder), ScriptState.of(target)
        old = history.first_up_to_date(file.candidates(target.path), state)
        new = (old.table if old else {}) | {
            "script": name,
            "sha256": digest(target.source),
            "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
            "dry_gpus": dry_gpus,
            "signature": old.table["signature"] if old else target.signature,
            "results": _merge(old, results, target),
            "code_sha256": digest(code_of(target.source)),
            "package": package,
            "inputs": {n: its for n, its in state.inputs.of(target.source).items() if n != NAME},
        }
        other_scripts = {path.name for path in scripts_of(folder)} - {name}
        others = [one.table for one in file.records if one.script in other_scripts]
        aside = [one for one in file.records if one is not old and one.script not in other_scripts]
        earlier = [one.table for one in (*aside, *file.earlier) if one is not old]
        records = sorted([new, *others], key=lambda entry: entry["script"])
        write(folder, file.table | {"records": records, "earlier": earlier})
    lines = [f"Recorded {name} in {folder / NAME}."]
    for one in aside:
        why = one.why_stale(state) or "its earlier results hold again"
        lines.append(
            f"Set aside {len(one.results)} result(s) of {one.script}, because "
            f"{why if one.script == name else 'no script has that name now'}. "
            'They stay in the file, under "earlier".'
        )
    return lines


def write(folder: Path, table: stored.Table) -> None:
    """Write a whole history.json in today's format."""
    left_out = ("format",) if table.get("earlier") else ("format", "earlier")
    table = {key: value for key, value in table.items() if key not in left_out}
    stored.write(folder / NAME, table, history.FORMAT, levels=_LEVELS)


def _merge(old: ScriptHistory | None, new: Sequence[Result], target: Target) -> list[stored.Table]:
    """The results to store, oldest release first.

    One that replaces another inherits the user's own keys, and has events if that one had.
    """
    pairs = zip(old.results, old.table["results"], strict=True) if old else ()
    merged = {(result.release, result.environment): (result, table) for result, table in pairs}
    wants_events = target.bug and target.path.name in target.bug.events
    for result in new:
        verdicts = {one.verdict for one, _ in merged.values() if one.release == result.release}
        # A release that cannot run today does not undo what it did when it could.
        ran_before = result.verdict is Verdict.CANNOT_RUN and verdicts - {Verdict.CANNOT_RUN}
        if ran_before or not parse(result.version):
            continue
        key, unnamed = (result.release, result.environment), (result.release, "")
        replaced: stored.Table = {}
        if unnamed in merged and merged[unnamed][0].build == "local build":
            replaced |= merged.pop(unnamed)[1]  # format 1 did not say which local build
        if key in merged:
            replaced |= merged.pop(key)[1]  # so that the latest of a release comes last
        events = result.events if wants_events or replaced.get("events") else ()
        kept = replace(
            result, target=target.path.name, build=_without_path(result.build), events=events
        )
        merged[key] = (kept, replaced | kept.to_json())
    return [table for _, table in sorted(merged.values(), key=lambda pair: order(pair[0].release))]


def _without_path(build: str) -> str:
    if build.partition(" ")[0] in ("", CONDA, PYPI):
        return build
    added = re.search(r" with [\w.-]+==[^/]*$", build)
    return f"local build{added[0] if added else ''}"
