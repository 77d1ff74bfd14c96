"""The work done so far, kept on disk so that an interrupted hunt goes on where it stopped."""

import hashlib
import importlib.metadata
import json
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bugbook.hunt.sweep.plan import Job


class Journal:
    """Each operator's result, and each suspect's second trial. With no folder, it is not kept."""

    def __init__(self, folder: Path | None, job: Job) -> None:
        self.results: dict[str, dict[str, Any]] = {}
        self.confirmed: dict[str, bool] = {}
        self._lock = threading.Lock()
        self._path = folder and folder / f"unfinished-{_fingerprint(job)}.jsonl"
        if self._path and self._path.exists():
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError, KeyError, TypeError):  # a line cut short is done again
                    self._remember(json.loads(line))

    def add(self, entry: dict[str, Any]) -> None:
        with self._lock:
            self._remember(entry)
            if self._path:
                with self._path.open("a", encoding="utf-8") as file:
                    file.write("\n" + json.dumps({"format": 1, **entry}))

    def _remember(self, entry: dict[str, Any]) -> None:
        if "op" in entry:
            self.results[entry["op"]] = entry
        else:
            self.confirmed[entry["suspect"]] = entry["confirmed"]

    def discard(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)


def _fingerprint(job: Job) -> str:
    """Differs when the request, torch or this code does: another hunt's results are never used."""
    request = replace(job, large_bytes=0)  # the default follows the free memory
    digest = hashlib.sha256(repr((request, sys.executable)).encode())
    digest.update(importlib.metadata.version("torch").encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]
