"""Kept for the programs that import `UsageError` from here and not from `bugbook`."""

from bugbook.core.errors import UsageError

__all__ = ["UsageError"]
