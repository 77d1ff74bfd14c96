"""Ask PyPI for wheels, and install them, through uv. Its configuration chooses the index."""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from bugbook.process import channel
from bugbook.releases import cache
from bugbook.releases.versions import order

_ONLY_WHEELS = ("--only-binary", "torch,numpy")


class NoWheel(Exception):
    """The index answered, and has nothing that fits."""


def versions(package: str, python: str | None = None) -> list[str]:
    """A package's versions, or those with a wheel for `python`. Only pip can list them."""
    query = ["index", "versions", package, "-vv", "--retries", "1", "--timeout", "15"]
    query += ["--python-version", python, "--only-binary", ":all:"] if python else []
    listing = subprocess.run([sys.executable, "-m", "pip", *query], capture_output=True, text=True)
    if found := re.search(r"^Available versions: (.*)", listing.stdout, re.MULTILINE):
        return found[1].split(", ")
    # pip takes an index that it cannot read for an empty one, and says so only in its log.
    failure = re.search(
        r"Could not fetch URL \S+: (?!404)(.{0,200})", listing.stdout + listing.stderr
    )
    if failure or "No matching distribution" not in listing.stderr:
        why = failure[1] if failure else listing.stderr.strip().rpartition("\n")[2]
        raise OSError(f"cannot list the releases of {package}: {why}")
    return []


def download_size(requirements: Sequence[str], python: str) -> int | None:
    """Resolve without installing. None if the index does not give the sizes."""
    options = ["--python-version", python, "--python", sys.executable, "--format", "pylock.toml"]
    with _scratch_folder() as scratch:
        packages = tomllib.loads(_resolve(scratch, requirements, *options))["packages"]
    sizes = [max(w.get("size", 0) for w in p["wheels"]) for p in packages if p.get("wheels")]
    return sum(sizes) if all(sizes) else None


def add(
    requirements: Sequence[str],
    constraints: Sequence[str],
    present: Mapping[str, str],
    python: Path,
    target: Path,
) -> list[str]:
    """Install in `target` what `python` lacks of `requirements`. Returns their pinned versions."""
    with _scratch_folder() as scratch:
        # uv keeps to the versions in its output file wherever it can.
        pins = (f"{name}=={version}" for name, version in present.items() if name != "torch")
        Path(scratch, "pins.txt").write_text("\n".join(pins))
        Path(scratch, "limits.txt").write_text("\n".join(constraints))
        Path(scratch, "torch.txt").write_text("torch" if "torch" in present else "")
        options = ["--python", str(python), "--no-header", "--no-annotate", "-c", "limits.txt"]
        if not order(present.get("torch", "0")).is_prerelease:  # which no index would have
            fitting = _resolve(scratch, requirements, *options, "-o", "pins.txt")
            Path(scratch, "limits.txt").write_text(fitting)
        # Again without torch, whose own gigabytes of dependencies are there already.
        options += ["-o", "pins.txt", "--excludes", "torch.txt"]
        needed = _resolve(scratch, requirements, *options).splitlines()
    # A version that was asked for comes from the index, and not from a checkout of that number.
    there = {f"{name}=={version}" for name, version in present.items()} - set(requirements)
    if missing := [pin for pin in needed if pin not in there]:
        channel.send("progress", text=f"Installing {', '.join(missing)}")
        install(["--no-deps", "--target", str(target), *missing], python, print)
    names = {canonicalize_name(Requirement(text).name) for text in requirements}
    return [pin.partition(" @ ")[0] for pin in needed if Requirement(pin).name in names]


def _resolve(scratch: str, requirements: Sequence[str], *options: str) -> str:
    resolved = subprocess.run(
        _uv(scratch, "compile", "-", "--quiet", *options, *_ONLY_WHEELS),
        input="\n".join(requirements),
        capture_output=True,
        text=True,
    )
    if resolved.returncode:
        complaint = " ".join(resolved.stderr.split())
        if refusal := re.search(r"40[13] (Unauthorized|Forbidden)", complaint):
            raise OSError(f"the package index refused the request: {refusal[0]}")
        raise NoWheel(complaint) if "No solution found" in complaint else OSError(complaint)
    return Path(scratch, "pins.txt").read_text() if "-o" in options else resolved.stdout


def install(requirements: Sequence[str], python: Path, on_line: Callable[[str], object]) -> None:
    with _scratch_folder() as scratch:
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


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A temporary folder in the cache, so that the next install removes it after a kill."""
    return tempfile.TemporaryDirectory(dir=cache.packages_folder())


def _uv(scratch: str, *arguments: str) -> list[str]:
    # A copy in uv's usual cache would escape the size limit, so that is for the user to choose.
    own_cache = [] if os.environ.get("UV_CACHE_DIR") else ["--cache-dir", f"{scratch}/uv"]
    # From the cache's folder, so that the settings of a project nearby do not apply.
    return [find_uv_bin(), "pip", *arguments, *own_cache, "--directory", scratch, "--color=never"]
