"""The work done so far, kept on disk so that an interrupted hunt goes on where it stopped."""

import hashlib
import importlib.metadata
import sys
import threading
from dataclasses import replace
from pathlib import Path
from typing import Self

import msgspec

from bugbook.hunt.sweep.messages import OperatorResult, Rerun
from bugbook.hunt.sweep.plan import Job
from bugbook.process import channel


class Journal:
    """Each operator's result, and each suspect's rerun. With no path, nothing is kept."""

    def __init__(self, path: Path | None = None) -> None:
        self.results: dict[str, OperatorResult] = {}
        self._path, self._lock = path, threading.Lock()
        if path and path.exists():
            with path.open("rb") as file:
                entries = list(channel.Reader(file.fileno()).new_messages())
            self._restore(msgspec.convert(entries, list[OperatorResult | Rerun]))

    @classmethod
    def of(cls, job: Job, folder: Path) -> Self:
        return cls(folder / f"unfinished-{_fingerprint(job)}.jsonl")

    def add(self, entry: OperatorResult | Rerun) -> None:
        with self._lock:
            if isinstance(entry, OperatorResult):
                self.results[entry.op] = entry
            if self._path:
                with self._path.open("ab") as file:
                    file.write(channel.encode(entry.to_json()))

    def _restore(self, entries: list[OperatorResult | Rerun]) -> None:
        self.results = {one.op: one for one in entries if isinstance(one, OperatorResult)}
        confirmed = {one.key: one.confirmed for one in entries if isinstance(one, Rerun)}
        for result in self.results.values():
            for key, suspect in result.suspects.items():
                suspect.confirmed = confirmed.get(key)

    def discard(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)


def _fingerprint(job: Job) -> str:
    """Hash the request, torch's version and this code, so that no other hunt's results are used."""
    request = replace(job, large_bytes=0)  # the default follows the free memory
    digest = hashlib.sha256(repr((request, sys.executable)).encode())
    digest.update(importlib.metadata.version("torch").encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]
