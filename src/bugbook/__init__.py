"""A workbook of reproducible PyTorch bugs. docs/reference.md lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bugbook.auditing.run import audit
    from bugbook.core.errors import UsageError
    from bugbook.hunt.checking import assert_clean, check
    from bugbook.hunt.findings.records import Finding
    from bugbook.report.workbook import Workbook

__all__ = ["Finding", "UsageError", "Workbook", "assert_clean", "audit", "check"]
_MODULES = {
    "Finding": "hunt.findings.records",
    "UsageError": "core.errors",
    "Workbook": "report.workbook",
    "assert_clean": "hunt.checking",
    "audit": "auditing.run",
    "check": "hunt.checking",
}


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext bugbook`."""
    from bugbook.report.magic import repro

    shell.register_magic_function(repro, "cell")


def __getattr__(name: str) -> Any:
    """Some of these import torch, which takes seconds, so they wait until they are asked for."""
    if name not in _MODULES:
        raise AttributeError(f"module 'bugbook' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bugbook.{_MODULES[name]}"), name)
