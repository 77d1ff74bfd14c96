"""Write a site into a folder that may hold an earlier site, and files that are not ours."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from bugbook.core import stored
from bugbook.core.errors import UsageError
from bugbook.core.files import prepare_folder, write_whole

_MANIFEST = ".bugbook-site.json"
# Every release's pages start so.
_HEAD = b"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src"""


@dataclass(frozen=True)
class _Manifest:
    sha256: dict[str, str]  # of each page that the last build wrote


def write_site(out: Path, pages: Mapping[str, str]) -> None:
    """What the last build wrote and this one does not is removed, unless it has been edited."""
    prepare_folder(out)
    earlier = _earlier(out)
    for path in (out / name for name in pages):
        if path.exists() and not _is_page(path):
            raise UsageError(f"{path} is not bugbook's. Move it away, or choose another --out.")
    for path in out.glob("*.html"):
        stale = path.name not in pages and _is_page(path)
        if stale and earlier.get(path.name) == _digest(path.read_bytes()):
            path.unlink()
    digests = {name: _digest(text.encode()) for name, text in pages.items()}
    stored.write(out / _MANIFEST, _Manifest(digests))  # first, so that an interrupt disowns nothing
    for name, text in pages.items():
        write_whole(out / name, text)


def _earlier(out: Path) -> dict[str, str]:
    if (out / _MANIFEST).exists():
        return stored.read(out / _MANIFEST, _Manifest, advice="Delete it, and build again.").sha256
    if not _is_page(out / "index.html"):
        return {}
    # The first release kept no list, but its index links to every page that it wrote.
    index = (out / "index.html").read_text(encoding="utf-8", errors="replace")
    names = map(unquote, re.findall(r'<a href="([^"/]+\.html)"', index))
    return {name: _digest((out / name).read_bytes()) for name in names if _is_page(out / name)}


def _is_page(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(_HEAD)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
