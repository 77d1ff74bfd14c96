"""Where the stored hunt's files are. Importing this loads nothing of the hunt."""

from bugbook.catalog import discovery

_IN_A_WHEEL = (discovery.PACKAGE / "findings").is_dir()
CONTENT = discovery.PACKAGE if _IN_A_WHEEL else discovery.PACKAGE.parents[1]
WATCHERS = CONTENT / "findings/watchers"
