"""Find the bugs by their bug.toml, without importing them."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bugbook.errors import UsageError, unknown
from bugbook.model import Bug, Chapter, Signature, Symptom

FORMAT = 1
PACKAGE = Path(__file__).resolve().parent
BUGS = PACKAGE / "bugs"
# A wheel carries the notebooks inside the package; a checkout keeps them at its root.
NOTEBOOKS = (
    PACKAGE / "notebooks" if (PACKAGE / "notebooks").is_dir() else PACKAGE.parents[1] / "notebooks"
)
ID_PATTERN = r"[a-z][a-z0-9_]*"

_BUG_KEYS = {
    "format": int,
    "id": str,
    "title": str,
    "order": int,
    "fault": str,
    "affected": str,
    "gpus": int,
    "links": dict,
    "signature": dict,
    "reenactment": dict,
}
_SIGNATURE_KEYS = {"symptoms": list, "pattern": str}
_TOML_NAMES = {int: "a whole number", str: "a string", dict: "a table", list: "an array"}


def all_bugs() -> list[Bug]:
    """Every bug, in reading order."""
    bugs = [load(path.parent) for path in BUGS.glob("*/bug.toml")]
    for bug in bugs:
        if bug.id != bug.folder.name:
            raise UsageError(f"{bug.folder / 'bug.toml'}: id {bug.id!r} is not its folder's name.")
    return sorted(bugs, key=lambda bug: (bug.order, bug.id))


def find(name: str) -> Bug:
    known = {bug.id: bug for bug in all_bugs()}
    if name not in known:
        raise unknown("bug", name, known)
    return known[name]


def chapters(targets: Sequence[str] = ()) -> list[Chapter]:
    """The notebooks named by id or by folder, each once. With no name, the whole workbook."""
    known = {bug.id: Chapter(NOTEBOOKS / f"{bug.id}.ipynb", bug) for bug in all_bugs()}
    for path in sorted(NOTEBOOKS.glob("*.ipynb")):
        known.setdefault(path.stem, Chapter(path))
    chosen: dict[str, Chapter] = {}
    for target in targets or known:
        chapter = known.get(target) or _report_in(target, known)
        if not chapter.notebook.is_file():
            raise UsageError(f"{target} has no notebook: {chapter.notebook} is missing.")
        if chosen.setdefault(chapter.id, chapter) != chapter:
            raise UsageError(f"two of these have the id {chapter.id!r}. Run them apart.")
    return list(chosen.values())


def _report_in(folder: str, known: Iterable[str]) -> Chapter:
    if not (folder and Path(folder).exists()):
        raise unknown("bug", folder, known)
    bug = load(Path(folder).resolve())
    return Chapter(bug.folder / f"{bug.id}.ipynb", bug)


def load(folder: Path) -> Bug:
    path = folder / "bug.toml"
    try:
        return _parse(tomllib.loads(path.read_text(encoding="utf-8-sig")), folder)
    except (OSError, ValueError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from error


def _parse(table: dict[str, Any], folder: Path) -> Bug:
    for key in ("format", "id", "title"):
        if key not in table:
            raise UsageError(f"the key {key!r} is missing.")
    if table["format"] != FORMAT:
        raise UsageError(f"format {table['format']!r} is not {FORMAT}, which this bugbook reads.")
    _check_keys(table, _BUG_KEYS)
    if not re.fullmatch(ID_PATTERN, table["id"]):
        raise UsageError(f"id {table['id']!r} must be lower-case letters, digits and underscores.")
    for label, url in table.get("links", {}).items():
        if not re.fullmatch(r"https?://[^\s<>]+", str(url)):
            raise UsageError(f"the link {label!r} is not an http(s) address.")
    fields = {key: value for key, value in table.items() if key != "format"}
    for key in ("signature", "reenactment"):
        fields[key] = _signature(table.get(key, {}))
    return Bug(folder=folder, **fields)


def _signature(table: dict[str, Any]) -> Signature:
    _check_keys(table, _SIGNATURE_KEYS)
    symptoms, pattern = table.get("symptoms", []), table.get("pattern", "")
    for name in symptoms:
        if name not in list(Symptom):
            raise unknown("symptom", str(name), map(str, Symptom))
    try:
        re.compile(pattern)
    except re.error as error:
        raise UsageError(f"pattern {pattern!r} is not a regular expression: {error}.") from error
    return Signature(tuple(map(Symptom, symptoms)), pattern)


def _check_keys(table: dict[str, Any], types: Mapping[str, type]) -> None:
    for key, value in table.items():
        if key not in types:
            raise unknown("key", key, types)
        if type(value) is not types[key]:
            raise UsageError(f"{key} must be {_TOML_NAMES[types[key]]}, not {value!r}.")
