"""The folder that a site is written to."""

import re
from pathlib import Path
from urllib.parse import unquote

from bugbook.core.outputs import OutputFolder

# Every release's pages start so.
_HEAD = b"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src"""


def output_folder(path: Path) -> OutputFolder:
    return OutputFolder(path, "site", _unlisted)


def _unlisted(out: Path) -> list[str]:
    """The first release's index links to every page that it wrote."""
    if not _is_page(out / "index.html"):
        return []
    index = (out / "index.html").read_text(encoding="utf-8", errors="replace")
    names = map(unquote, re.findall(r'<a href="([^"/]+\.html)"', index))
    return ["index.html", *(name for name in names if _is_page(out / name))]


def _is_page(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(_HEAD)
