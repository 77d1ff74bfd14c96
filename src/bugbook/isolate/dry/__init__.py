"""Dry GPUs: run an unmodified CUDA build of torch on a stand-in runtime. See docs/dry-gpus.md."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from bugbook.isolate.child import SCRIPT
from bugbook.isolate.dry.doubts import reconsider
from bugbook.isolate.dry.record import read_record
from bugbook.isolate.dry.runtime import (
    Unavailable,
    active,
    environment,
    inherited,
    obstacle,
    sweep_environment,
)
from bugbook.isolate.process import Limits
from bugbook.isolate.script import run_script
from bugbook.model import Evidence, Outcome, Signature, Verdict

__all__ = [
    "Unavailable",
    "active",
    "environment",
    "inherited",
    "obstacle",
    "run_script_dry",
    "sweep_environment",
]


def run_script_dry(
    source: str,
    signature: Signature,
    gpus: int,
    *,
    python: Path | None = None,
    limits: Limits | None = None,
    env: Mapping[str, str] | None = None,
    values: bool = True,
) -> Outcome:
    """Like `run_script`, on `gpus` dry GPUs. What they cannot decide is `cannot-run`."""
    try:
        room = limits.memory_bytes if limits else None
        env = {**(env or {}), **environment(gpus, python, values=values, host_bytes=room)}
    except Unavailable as reason:
        return Outcome(Verdict.CANNOT_RUN, Evidence.DRY_GPU, detail=str(reason))
    with tempfile.TemporaryDirectory(prefix="bugbook-") as scratch:
        log = Path(scratch, "events.tsv")
        log.touch()
        env |= {"BUGBOOK_DRY_LOG": str(log), "BUGBOOK_DRY_SCRIPT": SCRIPT}
        outcome = run_script(
            source, signature, Evidence.DRY_GPU, python=python, limits=limits, env=env
        )
        return reconsider(outcome, read_record(log.read_text(errors="replace")), source)
