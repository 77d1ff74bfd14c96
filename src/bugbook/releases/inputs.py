"""The helper modules and data files that a script names, on which its verdicts depend too."""

import ast
import codecs
import hashlib
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bugbook.catalog import discovery
from bugbook.catalog.records import Bundle
from bugbook.catalog.targets import code_of, digest

_NOT_PYTHON = (SyntaxError, ValueError, RecursionError)


class Inputs:
    """The files of a bug's folder and of its workbook: as a run's `bundle` has them, or on disk."""

    def __init__(self, folder: Path, bundle: Bundle | None = None) -> None:
        workbook = discovery.around(folder)
        self._folders = (folder, workbook.folder if workbook else folder)
        self._bundle = bundle

    def of(self, source: str) -> dict[str, tuple[str, ...]]:
        """The digests of each file that the script names, itself or through its helpers."""
        found, waiting = {}, list(_names_in(source, Path()))
        while waiting:
            name = waiting.pop()
            if name not in found and (content := self._read(name)) is not None:
                found[name] = _digests(name, content)
                if name.endswith(".py"):
                    with suppress(*_NOT_PYTHON):
                        waiting += _names_in(content, Path(name).parent)
        return dict(sorted(found.items()))

    def changed(self, recorded: dict[str, tuple[str, ...]]) -> str | None:
        """The first of these files that is gone or differs."""
        for name, digests in recorded.items():
            content = self._read(name)
            if content is None or set(digests).isdisjoint(_digests(name, content)):
                return name
        return None

    def _read(self, name: str) -> bytes | None:
        if self._bundle and self._bundle.files:
            files, keys = self._bundle.files, (Path(self._bundle.folder, name), Path(name))
            return next((files[key] for key in map(os.path.normpath, keys) if key in files), None)
        for path in (folder / name for folder in self._folders):
            with suppress(OSError, ValueError):  # most strings are not a file's name
                if path.is_file() and not Path(name).is_absolute():
                    return path.read_bytes()
        return None


def _names_in(source: str | bytes, package: Path) -> Iterator[str]:
    """Every string, and every file that an import could mean. Few of them exist."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    for node in ast.walk(tree):
        modules = []
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.Import):
            modules = [Path(*alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            top = package.joinpath(*[".."] * (node.level - 1)) if node.level else Path()
            modules = [Path(top, *(node.module or "").split("."), a.name) for a in node.names]
        for part in (part for module in modules for part in (module, *module.parents[:-1])):
            yield from map(os.path.normpath, (f"{part}.py", f"{part}/__init__.py"))


def _digests(name: str, content: bytes) -> tuple[str, ...]:
    """The file's digest with plain newlines and, for a module, that of its code alone."""
    content = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    whole = hashlib.sha256(content).hexdigest()
    if name.endswith(".py"):
        with suppress(*_NOT_PYTHON):
            return whole, digest(code_of(content.decode()))
    return (whole,)
