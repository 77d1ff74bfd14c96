"""The lines of a bug's workaround, taken from the script that tests them."""

import re

from bugbook.catalog.records import Bug
from bugbook.catalog.targets import read_script
from bugbook.core.errors import UsageError

SCRIPT = "repro_workaround.py"
_SECTION = re.compile(r"^# --- The workaround\n(.+?)^# --- ", re.MULTILINE | re.DOTALL)


def lines_of(bug: Bug) -> str:
    """The lines to paste, or nothing for a bug without repro_workaround.py."""
    if not (path := bug.folder / SCRIPT).exists():
        return ""
    if not (found := _SECTION.search(read_script(path))):
        raise UsageError(f"{path} needs a line '# --- The workaround', and a later '# --- ' line.")
    return found[1].strip()
