"""A workbook of reproducible PyTorch bugs. docs/reference.md lists what is public."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bugbook.hunt.checking import assert_clean, check

__all__ = ["assert_clean", "check"]


def __getattr__(name: str) -> Any:
    """These import torch, which takes seconds, so they wait until they are asked for."""
    if name not in __all__:
        raise AttributeError(f"module 'bugbook' has no attribute {name!r}")
    from bugbook.hunt import checking

    return getattr(checking, name)
