"""The package installs beside torch 2.4, for the fixes. Most else needs a newer one."""

import importlib.metadata
from contextlib import suppress

from packaging.version import Version

from bugbook.core.errors import UsageError


def require_recent_torch(what: str) -> None:
    with suppress(importlib.metadata.PackageNotFoundError):  # a checkout, or a cluster's head node
        if Version(found := importlib.metadata.version("torch")).release < (2, 11):
            raise UsageError(f"{what} need torch 2.11 or newer, and this Python has {found}.")
