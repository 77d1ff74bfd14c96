"""Where the stored hunt's files are. Importing this loads nothing of the hunt."""

from bugbook.catalog import discovery
from bugbook.catalog.records import Bug

_IN_A_WHEEL = (discovery.PACKAGE / "findings").is_dir()
CONTENT = discovery.PACKAGE if _IN_A_WHEEL else discovery.PACKAGE.parents[1]
WATCHED = CONTENT / "findings/watched"  # a folder for each, laid out like a bug's
PAGE = CONTENT / "docs/findings.md"


def watched() -> list[Bug]:
    """The findings that `audit` watches. Each is a bug without a notebook."""
    return [discovery.load(path.parent) for path in sorted(WATCHED.glob("*/bug.toml"))]
