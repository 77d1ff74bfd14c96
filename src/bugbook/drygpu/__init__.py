"""Dry GPUs: run an unmodified CUDA build of torch on a stand-in runtime. See docs/dry-gpus.md."""

from bugbook.drygpu.runtime import (
    Unavailable,
    active,
    check_count,
    environment,
    inherited,
    obstacle,
    share_for_values,
    sweep_environment,
)

__all__ = [
    "Unavailable",
    "active",
    "check_count",
    "environment",
    "inherited",
    "obstacle",
    "share_for_values",
    "sweep_environment",
]
