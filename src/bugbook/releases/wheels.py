"""Ask PyPI for wheels, and install them, through uv. Its configuration chooses the index."""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path

from uv import find_uv_bin

from bugbook.releases import cache

_ONLY_WHEELS = ("--only-binary", "torch,numpy")


class NoWheel(Exception):
    """The index answered, and has nothing that fits."""


def versions(python: str) -> list[str]:
    """The releases with a wheel for this Python. uv has no such query, so pip asks."""
    query = ["index", "versions", "torch", "--python-version", python, "--only-binary", ":all:"]
    asked = subprocess.run(
        [sys.executable, "-m", "pip", *query, "--retries", "1", "--timeout", "15"],
        capture_output=True,
        text=True,
    )
    found = re.search(r"^Available versions: (.*)", asked.stdout, re.MULTILINE)
    return found[1].split(", ") if found else []


def download_size(requirements: Sequence[str], python: str) -> int:
    """Resolve without installing. uv's own cache may hold a part of the total."""
    options = ["--python-version", python, "--python", sys.executable, "--format", "pylock.toml"]
    with tempfile.TemporaryDirectory(dir=cache.packages_folder()) as scratch:
        resolved = subprocess.run(
            _uv(scratch, "compile", "-", "--quiet", *options, *_ONLY_WHEELS),
            input="\n".join(requirements),
            capture_output=True,
            text=True,
        )
    if resolved.returncode:
        complaint = " ".join(resolved.stderr.split())
        raise NoWheel(complaint) if "No solution found" in complaint else OSError(complaint)
    packages = tomllib.loads(resolved.stdout)["packages"]
    return sum(max(w.get("size", 0) for w in p["wheels"]) for p in packages if p.get("wheels"))


def install(requirements: Sequence[str], python: Path, on_line: Callable[[str], object]) -> None:
    with tempfile.TemporaryDirectory(dir=cache.packages_folder()) as scratch:
        command = _uv(scratch, "install", "--python", str(python), *_ONLY_WHEELS, *requirements)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as installer:
            assert installer.stderr
            lines = []
            for line in map(str.strip, installer.stderr):
                if line.startswith("Downloaded"):
                    on_line(line.lower())
                elif not line.startswith(("Downloading", "Resolved", "Using")):
                    lines.append(line)
    if installer.returncode:
        raise OSError(" ".join(lines))


def _uv(scratch: str, *arguments: str) -> list[str]:
    # A copy in uv's usual cache would escape the size limit, so that is for the user to choose.
    own_cache = [] if os.environ.get("UV_CACHE_DIR") else ["--cache-dir", f"{scratch}/uv"]
    # From the cache's folder, so that the settings of a project nearby do not apply.
    return [find_uv_bin(), "pip", *arguments, *own_cache, "--directory", scratch, "--color=never"]
