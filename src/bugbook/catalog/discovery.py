"""Find a workbook's bugs and notebooks by their files, without importing anything from them."""

import dataclasses
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bugbook.catalog.records import Bug, Chapter, Signature
from bugbook.core import stored
from bugbook.core.errors import UsageError, unknown

MARKER = "bugbook.toml"
PACKAGE = Path(__file__).resolve().parents[1]  # the built-in workbook's folder
ID_PATTERN = r"[a-z][a-z0-9_]*"
_BUG_FORMAT = 2


@dataclass(frozen=True)
class Catalog:
    """A workbook's bugbook.toml. Its paths are relative to `folder`."""

    folder: Path
    title: str
    summary: str = ""
    bugs: str = "bugs"
    notebooks: tuple[str, ...] = ("notebooks",)  # for those that are not in their bug's folder

    @property
    def built_in(self) -> bool:
        return self.folder == PACKAGE

    @property
    def build(self) -> Path:
        """Where runs and sites go by default."""
        return Path(os.path.relpath("build" if self.built_in else self.folder / "build"))

    def all_bugs(self) -> list[Bug]:
        """Every bug, in reading order."""
        bugs = [load(path.parent) for path in (self.folder / self.bugs).glob("*/bug.toml")]
        for bug in bugs:
            if bug.id != bug.folder.name:
                path = bug.folder / "bug.toml"
                raise UsageError(f"{path}: id {bug.id!r} is not its folder's name.")
        return sorted(bugs, key=lambda bug: (bug.order, bug.id))

    def find(self, name: str) -> Bug:
        known = {bug.id: bug for bug in self.all_bugs()}
        if name not in known:
            raise unknown("bug", name, known)
        return known[name]

    def chapters(self, targets: Sequence[str] = ()) -> list[Chapter]:
        """The notebooks named by id or by folder, each once. With no name, the whole workbook."""
        folders = [(self.folder / name).resolve() for name in self.notebooks]
        apart = {path.stem: path for folder in folders for path in sorted(folder.glob("*.ipynb"))}
        known = {
            bug.id: Chapter(apart.get(bug.id, bug.folder / f"{bug.id}.ipynb"), bug)
            for bug in self.all_bugs()
        }
        known |= {name: Chapter(path) for name, path in apart.items() if name not in known}
        chosen: dict[str, Chapter] = {}
        for target in targets or known:
            chapter = known.get(target) or _chapter_in(target, known)
            if not chapter.notebook.is_file():
                raise UsageError(f"{target} has no notebook: {chapter.notebook} is missing.")
            if chosen.setdefault(chapter.id, chapter) != chapter:
                raise UsageError(f"two of these have the id {chapter.id!r}. Run them apart.")
        return list(chosen.values())


def around(folder: Path) -> Catalog | None:
    """The workbook that `folder` is in, if any."""
    folder = folder.resolve()
    for parent in (folder, *folder.parents):
        if (parent / MARKER).is_file():
            return _read_catalog(parent)
    return None


def current() -> Catalog:
    """The workbook that the working directory is in, or else the built-in one."""
    return around(Path.cwd()) or built_in()


def built_in() -> Catalog:
    return _read_catalog(PACKAGE)


def load(folder: Path) -> Bug:
    path = folder / "bug.toml"
    bug = stored.read(path, Bug, _BUG_FORMAT, prepare=partial(_prepare, Bug, folder))
    if fault := next(iter(_faults_of(bug)), None):
        raise UsageError(f"{path}: {fault}.")
    return bug


def _read_catalog(folder: Path) -> Catalog:
    return stored.read(folder / MARKER, Catalog, prepare=partial(_prepare, Catalog, folder))


def _chapter_in(folder: str, known: Iterable[str]) -> Chapter:
    if not (folder and Path(folder).exists()):
        raise unknown("bug", folder, known)
    bug = load(Path(folder).resolve())
    return Chapter(bug.folder / f"{bug.id}.ipynb", bug)


def _prepare(kind: type, folder: Path, table: stored.Table) -> stored.Table:
    _check_keys(table, kind)
    return {**table, "folder": folder}


def _check_keys(table: stored.Table, kind: type) -> None:
    """Refuse a key that `kind` lacks. Unlike msgspec's error, this one suggests the right key."""
    known = ["format", *(f.name for f in dataclasses.fields(kind) if f.name != "folder")]
    for key in table.keys() - known:
        raise unknown("key", key, known)
    for field in dataclasses.fields(kind):
        if field.type is Signature and isinstance(table.get(field.name), dict):
            _check_keys(table[field.name], Signature)


def _faults_of(bug: Bug) -> Iterable[str]:
    if not re.fullmatch(ID_PATTERN, bug.id):
        yield f"id {bug.id!r} must be lower-case letters, digits and underscores"
    for label, url in [*bug.links.items(), *bug.reported.items()]:
        if not re.fullmatch(r"https?://[^\s<>]+", url):
            yield f"the link {label!r} is not an http(s) address"
    for pattern in (bug.signature.pattern, bug.reenactment.pattern):
        try:
            re.compile(pattern)
        except re.error as error:
            yield f"pattern {pattern!r} is not a regular expression: {error}"
    for name, value in bug.env.items():
        if not re.fullmatch(r"\w+", name) or "\0" in str(value):
            yield f"{name!r} cannot be set as an environment variable"
    for name in bug.also:
        if not (re.fullmatch(r"repro_\w+\.py", name) and (bug.folder / name).is_file()):
            yield f"also names {name!r}, which is not a repro_*.py in its folder"
    for name in bug.events:
        if not (re.fullmatch(r"repro(_\w+)?\.py", name) and (bug.folder / name).is_file()):
            yield f"events names {name!r}, which is not a repro.py or repro_*.py in its folder"
    for name in bug.replaces:
        if not re.fullmatch(r"\w+(\.\w+)+", name):
            yield f"replaces {name!r} is not a dotted name, such as torch.ldexp"
