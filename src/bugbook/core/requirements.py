"""Refuse a torch that is too old. The fixes work from 2.4, and most else needs 2.11."""

import importlib.metadata
from contextlib import suppress

from packaging.version import Version

from bugbook.core.errors import UsageError


def require_recent_torch(what: str) -> None:
    with suppress(importlib.metadata.PackageNotFoundError):  # a checkout, or a cluster's head node
        if Version(found := importlib.metadata.version("torch")).release < (2, 11):
            raise UsageError(f"{what} need torch 2.11 or newer, and this Python has {found}.")
