"""Run repros under some interpreter and give each a verdict."""

import ast
import dataclasses
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path

from bugbook.isolate.process import Family, Limits, start
from bugbook.isolate.verdict import judge
from bugbook.model import Evidence, Outcome, Signature, Verdict

# Starting Python and importing torch have their own allowance, apart from the script's time.
IMPORT_SECONDS = 300

_CHILD = Path(__file__).with_name("child.py")
_ENV = {
    "PYTHONUNBUFFERED": "1",  # keep what was printed before a crash
    "PYTHONIOENCODING": "utf-8",
    "PYTHONOPTIMIZE": "",  # it would remove the asserts
    "LIBC_FATAL_STDERR_": "1",  # older glibc sends its last words to the terminal instead
}
# A script that names one of these may see the difference between a fork and a fresh process.
_NEEDS_OWN_PROCESS = re.compile(
    r"environ|putenv|sys\.(path|modules)|cuda|accelerator|\b(mps|xpu)\b"
    r"|multiprocessing|distributed|num_workers|fork",
    re.IGNORECASE,
)


def run_script(
    source: str,
    signature: Signature,
    evidence: Evidence,
    *,
    python: Path | None = None,
    limits: Limits | None = None,
    env: Mapping[str, str] | None = None,
) -> Outcome:
    """Run one script in a fresh interpreter."""
    with _interpreter(python, env, import_once=False) as family:
        return _run(family, source, signature, evidence, limits or Limits())


def run_sharing_import(
    scripts: Iterable[tuple[str, Signature]],
    evidence: Evidence,
    *,
    python: Path | None = None,
    limits: Limits | None = None,
    env: Mapping[str, str] | None = None,
) -> Iterator[Outcome]:
    """Run each script, in order, in a fork of one interpreter that has only imported torch.

    Forks share a heap layout, so they are not independent samples of a memory bug.
    """
    limits = limits or Limits()
    with ExitStack() as stack:
        family, imported = None, None
        for source, signature in scripts:
            if not family or not imported or (family.killed and imported.torch):
                stack.close()
                family = stack.enter_context(_interpreter(python, env, import_once=True))
                # An empty script takes whatever the import prints, or shows that it failed.
                imported = _run(family, "", Signature(), evidence, limits)
            if imported.verdict is Verdict.ABSENT:
                outcome = _run(family, source, signature, evidence, limits)
                yield dataclasses.replace(
                    outcome,
                    stdout=imported.stdout + outcome.stdout,
                    stderr=imported.stderr + outcome.stderr,
                )
            else:
                yield imported


def can_share_import(source: str) -> bool:
    """Whether it is safe to run `source` where torch has already been imported."""
    if sys.platform != "linux":  # macOS's own libraries do not survive a fork
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return False
    if ast.get_docstring(tree) is not None:
        del tree.body[0]
    if _NEEDS_OWN_PROCESS.search(ast.unparse(tree)):
        return False
    for statement in tree.body:  # nothing but the standard library may come before torch
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            names = [statement.module or ""]
        else:
            return False
        for name in names:
            if (package := name.partition(".")[0]) not in sys.stdlib_module_names:
                return package == "torch"
    return False


def _interpreter(
    python: Path | None, env: Mapping[str, str] | None, import_once: bool
) -> AbstractContextManager[Family]:
    return start(
        [python or sys.executable, _CHILD, *(["--import-once"] if import_once else [])],
        # Spinning OpenMP threads make a busy machine hundreds of times slower.
        env={"OMP_WAIT_POLICY": os.getenv("OMP_WAIT_POLICY", "PASSIVE"), **_ENV, **(env or {})},
        stdin=subprocess.PIPE,
    )


def _run(
    family: Family, source: str, signature: Signature, evidence: Evidence, limits: Limits
) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="bugbook-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).resolve()
        status, report_path = folder / "status", folder / "report.json"
        for name in ("work", "tmp"):
            (folder / name).mkdir()
        (folder / "work" / "repro.py").write_text(source, encoding="utf-8")
        clock = _Clock(folder / "waiting", limits.seconds)
        try:
            assert family.root.stdin
            with suppress(BrokenPipeError):  # it has died already, and its output says why
                family.root.stdin.write(bytes(folder) + b"\n")
            exceeded = family.watch(limits, clock.overdue, done=status.exists)
        except BaseException:
            family.kill()  # before its folder goes
            raise
        if exceeded or len(family.tree()) != 1:
            family.kill()
        finished = family.collect(limits, exceeded)
        if finished.exceeded:
            family.kill()
        elif status.exists():
            finished = dataclasses.replace(finished, returncode=int(status.read_text()))
        report = json.loads(report_path.read_text()) if report_path.exists() else {}
    outcome = judge(finished, report, limits, signature, evidence, source)
    stdout, stderr, detail = (
        text.replace(f"{folder}/work/", "").replace(str(folder), "<scratch>")
        for text in (outcome.stdout, outcome.stderr, outcome.detail)
    )
    return dataclasses.replace(outcome, stdout=stdout, stderr=stderr, detail=detail)


class _Clock:
    """Charges each moment to the script, or to the import while `waiting` exists."""

    def __init__(self, waiting: Path, seconds: float) -> None:
        waiting.touch()
        self._waiting = waiting
        self._left = {False: seconds, True: IMPORT_SECONDS}
        self._read_at = time.monotonic()

    def overdue(self) -> bool:
        previous, self._read_at = self._read_at, time.monotonic()
        self._left[self._waiting.exists()] -= self._read_at - previous
        return min(self._left.values()) < 0
