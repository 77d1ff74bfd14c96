"""Interpreters whose `torch` is a few lines long, so that tests of the machinery start at once."""

import shlex
import sys
import time

import psutil


def make_python(folder, version="1.0.0", body=""):
    """A launcher, like those in the cache. Each import of its torch adds a line to `imports`."""
    package = folder / "site" / "torch"
    package.mkdir(parents=True)
    log = folder / "imports"
    (package / "__init__.py").write_text(
        f"__version__ = release = {version!r}\n"
        f"with open({str(log)!r}, 'a') as _log: _log.write('import\\n')\n{body}\n"
    )
    launcher = folder / "python"
    site, python = shlex.quote(str(package.parent)), shlex.quote(sys.executable)
    launcher.write_text(f'#!/bin/sh\nPYTHONPATH={site} exec {python} -S "$@"\n')
    launcher.chmod(0o755)
    return launcher


def imports_by(python):
    return len((python.parent / "imports").read_text().splitlines())


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return value


def pids_in(path, count=1):
    """Wait until `count` processes have each written their number on a line of `path`."""
    wait_for(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [int(line) for line in path.read_text().split()]


def assert_gone(pids):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert pids
    wait_for(lambda: not any(map(alive, pids)), seconds=10)
