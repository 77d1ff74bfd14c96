"""Audit a command, or a block of this program."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bugbook.auditing import watchers
from bugbook.auditing.results import Audit
from bugbook.core.errors import UsageError, unknown
from bugbook.process import channel
from bugbook.process.foreground import run_in_foreground

_VARIABLE = "BUGBOOK_AUDIT"  # which watch.py reads
_SITE = Path(__file__).with_name("site")


def audit_command(command: Sequence[str], ignore: Collection[str] = ()) -> tuple[int, Audit]:
    """Run it with the caller's streams, and return its exit status. Each hit is shown at once."""
    with _session(ignore) as (result, env, collect):
        status = run_in_foreground(command, os.environ | env, while_running=collect)
    return status, result


@contextmanager
def audit(ignore: Collection[str] = ()) -> Iterator[Audit]:
    """Watch a `with` block and the processes that it starts. The result is filled in at its end."""
    from unittest import mock

    from bugbook.auditing import watch

    names = [ignore] if isinstance(ignore, str) else ignore
    outer = sys.modules.get("__bugbook_audit__.auditing.watch", watch)  # see site/sitecustomize.py
    with (
        outer.paused(),
        watch.paused(),
        _session(names, quiet=True) as (result, env, _),
        mock.patch.dict(os.environ, env),
    ):
        hooks = watch.start()
        if hooks is None:
            raise UsageError("an audit needs torch 2.4 or later.")
        with hooks:
            yield result


@contextmanager
def _session(
    ignore: Collection[str], quiet: bool = False
) -> Iterator[tuple[Audit, dict[str, str], Callable[[], None]]]:
    """Give the result, the variables that start the watchers, and a function that reads them."""
    bugs = watchers.bugs()
    for name in ignore:
        if name not in bugs:
            raise unknown("bug", name, bugs)
    result = Audit(bugs, ignore)
    files = {name: str(watchers.file_of(bugs[name])) for name in result.watched}
    with tempfile.TemporaryDirectory(prefix="bugbook-") as scratch:
        path = Path(scratch, "channel")
        settings = {"channel": str(path), "watchers": files}
        python_path = os.pathsep.join(filter(None, (str(_SITE), os.getenv("PYTHONPATH"))))
        with path.open("w+b") as file:
            reader = channel.Reader(file.fileno())

            def collect() -> None:
                for hit in filter(None, map(result.add, reader.new_messages())):
                    if not quiet:
                        print(f"bugbook: {hit.headline}", file=sys.stderr)

            try:
                yield result, {_VARIABLE: json.dumps(settings), "PYTHONPATH": python_path}, collect
            finally:
                quiet = True  # the whole account follows
                collect()
                for name, bug in bugs.items():
                    if name not in files and not watchers.is_ruled_out(bug, result.torch):
                        result.cannot_watch(name, "no watcher")
