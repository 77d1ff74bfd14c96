"""A command's output folder, where it replaces only the files that it wrote and nobody edited."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bugbook.core import stored
from bugbook.core.errors import UsageError
from bugbook.core.files import prepare_folder, write_whole
from bugbook.core.locks import locked

_EDITED_AFTER_SECONDS = 60  # an unlisted file that is this much newer than its index was edited


@dataclass(frozen=True)
class _Manifest:
    sha256: dict[str, str]  # of each file, as it was written
    replaced: dict[str, str] = field(default_factory=dict)  # of what they replaced


class OutputFolder:
    """Keeps the list of the command's files in `.bugbook-COMMAND.json`.

    Where an earlier bugbook kept no list, `unlisted` names what it wrote: its index, then the rest.
    """

    def __init__(self, path: Path, command: str, unlisted: Callable[[Path], Sequence[str]]) -> None:
        prepare_folder(path)
        self.path, self._manifest = path, path / f".bugbook-{command}.json"
        self._adopted = {} if self._manifest.exists() else self._adopt(unlisted(path))

    def check(self, names: Iterable[str]) -> None:
        """Raise now, before the work, if `write` would refuse one of these files."""
        known = self._read()
        for name in names:
            if os.path.lexists(self.path / name) and not self._is_ours(name, known):
                why = "has been edited" if name in known.sha256 else "is not bugbook's"
                raise UsageError(
                    f"{self.path / name} {why}. Move or delete it, or choose another --out."
                )

    def write(self, files: Mapping[str, str | bytes], *, remove_others: bool = False) -> None:
        """Write `files`. `remove_others` deletes the command's other files, unless edited."""
        contents = {n: its.encode() if isinstance(its, str) else its for n, its in files.items()}
        with locked(self.path):
            self.check(contents)
            known = self._read()
            ours = {name: self._digest(name) for name in known.sha256 if self._is_ours(name, known)}
            for name in ours.keys() - contents.keys() if remove_others else ():
                (self.path / name).unlink()
            listed = {
                n: its for n, its in (known.sha256 | ours).items() if (self.path / n).exists()
            }
            listed |= {name: hashlib.sha256(its).hexdigest() for name, its in contents.items()}
            replaced = {name: ours[name] for name in contents if name in ours}
            # First, so that after an interrupt the files still count as the command's.
            stored.write(self._manifest, _Manifest(listed, replaced))
            for name, content in contents.items():
                prepare_folder((self.path / name).parent)
                write_whole(self.path / name, content)

    def _read(self) -> _Manifest:
        if not self._manifest.exists():
            return _Manifest(self._adopted)
        advice = "Delete the folder, or choose another --out."
        return stored.read(self._manifest, _Manifest, advice=advice)

    def _is_ours(self, name: str, known: _Manifest) -> bool:
        digests = (known.sha256.get(name), known.replaced.get(name))
        inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        return inside and self._digest(name) in digests

    def _digest(self, name: str) -> str:
        path = self.path / name
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""

    def _adopt(self, names: Sequence[str]) -> dict[str, str]:
        """The digests of files that an earlier bugbook wrote without a list."""
        times = {n: (self.path / n).stat().st_mtime for n in names if (self.path / n).is_file()}
        latest = next(iter(times.values()), 0) + _EDITED_AFTER_SECONDS
        return {name: self._digest(name) if times[name] <= latest else "edited" for name in times}
