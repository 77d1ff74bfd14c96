"""Dry GPUs: run an unmodified CUDA build of torch on a stand-in runtime. See docs/dry-gpus.md.

Other packages use the names below, and import none of the modules inside.

The C files are the stand-in. site/sitecustomize.py and values/ run in the process being examined,
whose Python may have no bugbook, so they import nothing from it.
"""

from bugbook.drygpu.build import Unavailable
from bugbook.drygpu.command import run_command
from bugbook.drygpu.counters import (
    keep_values,
    last_kernel,
    launches,
    unknown_reads,
    unsupported_calls,
)
from bugbook.drygpu.record import DeviceEvent, DryRecord, is_unsupported, read_record
from bugbook.drygpu.runtime import (
    MAX_GPUS,
    active,
    check_count,
    environment,
    inherited,
    obstacle,
    share_for_values,
    sweep_environment,
)

__all__ = [  # noqa: RUF022 (grouped by use)
    # To start a process on dry GPUs
    "MAX_GPUS",
    "Unavailable",
    "check_count",
    "environment",
    "obstacle",
    "run_command",
    "share_for_values",
    "sweep_environment",
    # From inside that process
    "active",
    "inherited",
    "keep_values",
    "last_kernel",
    "launches",
    "unknown_reads",
    "unsupported_calls",
    # To learn what it did
    "DeviceEvent",
    "DryRecord",
    "is_unsupported",
    "read_record",
]
