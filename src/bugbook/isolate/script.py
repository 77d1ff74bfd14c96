"""Run a repro in a fresh interpreter and give it a verdict."""

import json
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from bugbook.isolate.process import Limits, run_process
from bugbook.isolate.verdict import judge
from bugbook.model import Evidence, Outcome, Signature

_CHILD = Path(__file__).with_name("child.py")
_ENV = {
    "PYTHONUNBUFFERED": "1",  # keep what was printed before a crash
    "LIBC_FATAL_STDERR_": "1",  # older glibc sends its last words to the terminal instead
}


def run_script(
    source: str,
    signature: Signature,
    evidence: Evidence,
    *,
    python: Path | None = None,
    limits: Limits | None = None,
    env: Mapping[str, str] | None = None,
) -> Outcome:
    limits = limits or Limits()
    with tempfile.TemporaryDirectory(prefix="bugbook-") as scratch:
        folder = Path(scratch)
        (folder / "repro.py").write_text(source, encoding="utf-8")
        report_path = folder / "report.json"
        # A relative script name keeps this machine's folders out of the traceback.
        finished = run_process(
            [python or sys.executable, _CHILD, "repro.py", report_path],
            limits,
            env={**_ENV, **(env or {})},
            cwd=folder,
        )
        written = report_path.read_text() if report_path.exists() else ""
    return judge(finished, json.loads(written or "{}"), limits, signature, evidence)
