"""Ask conda-forge for builds, and install them, through py-rattler.

Mirrors, proxies and certificates come from rattler's own configuration, or pixi's.
"""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import rattler
from rattler import RepoDataRecord
from rattler.install import InstallerReporter

from bugbook.releases import cache
from bugbook.releases.result import CONDA

_PROGRESS_SECONDS = 5


def cpu_builds() -> list[RepoDataRecord]:
    found = asyncio.run(
        _gateway().query([CONDA], [rattler.Subdir.current()], ["pytorch"], recursive=False)
    )
    return [record for group in found for record in group if str(record.build).startswith("cpu")]


def python_of(record: RepoDataRecord) -> tuple[int, int]:
    found = re.search(r"py(\d)(\d+)", str(record.build))
    return (int(found[1]), int(found[2])) if found else (0, 0)


def solve(specs: Sequence[str]) -> list[RepoDataRecord]:
    machine = rattler.VirtualPackage.detect()
    return asyncio.run(rattler.solve([CONDA], specs, _gateway(), virtual_packages=machine))


def package_name(record: RepoDataRecord) -> str:
    """The name of the package's folder in the cache."""
    return f"{record.name.normalized}-{record.version}-{record.build}"


def download_size(records: Sequence[RepoDataRecord]) -> int:
    missing = [r for r in records if not (cache.packages_folder() / package_name(r)).is_dir()]
    return sum(record.size or 0 for record in missing)


def install(records: list[RepoDataRecord], prefix: Path, on_bytes: Callable[[int], object]) -> None:
    asyncio.run(
        rattler.install(
            records,
            prefix,
            cache_dir=cache.packages_folder(),
            config=_config(),
            execute_link_scripts=False,
            reporter=_Progress(on_bytes),  # type: ignore[abstract]  # the rest do nothing
        )
    )


def _config() -> rattler.Config:
    return rattler.Config.load_from_default_locations("pixi")


def _gateway() -> rattler.Gateway:
    return rattler.Gateway.from_config(_config(), cache_dir=cache.root() / "indexes" / CONDA)


class _Progress(InstallerReporter):
    def __init__(self, on_bytes: Callable[[int], object]) -> None:
        self._on_bytes = on_bytes
        self._received: dict[int, int] = {}
        self._reported = time.monotonic()

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        if time.monotonic() - self._reported > _PROGRESS_SECONDS:
            self._reported = time.monotonic()
            self._on_bytes(sum(list(self._received.values())))
