"""A repro's own time and peak memory, apart from what importing torch costs."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bugbook.isolate.process import Limits
from bugbook.isolate.script import run_script
from bugbook.model import Evidence, Signature

_METER = Path(__file__).with_name("meter.py")


@dataclass(frozen=True)
class Usage:
    import_seconds: float
    import_bytes: int  # the peak of resident memory when the imports were done
    seconds: float
    peak_bytes: int
    gpu_bytes: int | None = None  # of tensors, if the script used a GPU and lived to tell


def measure(source: str, limits: Limits, env: Mapping[str, str] | None = None) -> Usage | None:
    """Run `source` once more, under the meter. None if it never got past its imports or hung."""
    with tempfile.TemporaryDirectory(prefix="bugbook-") as scratch:
        reading = Path(scratch, "usage.json")
        metered = f"{_METER.read_text(encoding='utf-8')}\nmain({source!r}, {str(reading)!r})\n"
        run_script(metered, Signature(), Evidence.REAL, limits=limits, env=env)
        return Usage(**json.loads(reading.read_text())) if reading.exists() else None
