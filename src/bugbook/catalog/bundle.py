"""Gather the files that a repro or a notebook may read, so that it can run in any folder."""

import os
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from bugbook.catalog import discovery
from bugbook.catalog.records import Bundle
from bugbook.core.host import MIB

MAX_BYTES = 256 * MIB
MAX_FILES = 5000
_OUTPUT_FOLDERS = ("build", "__pycache__")


def of(folder: Path) -> Bundle:
    """The files of the workbook that `folder` is in, or else of `folder` alone."""
    folder = folder.resolve()
    workbook = discovery.around(folder)
    if workbook and workbook.built_in:  # every machine that runs a job has it installed
        return Bundle()
    root = workbook.folder if workbook else folder
    nearest_first = dict.fromkeys((folder, root))
    found = (path for top in nearest_first for path in islice(_files_in(top), MAX_FILES + 1))
    paths = list(dict.fromkeys(found))
    files, room, left_out = {}, MAX_BYTES, paths[MAX_FILES:]
    for path in sorted(paths[:MAX_FILES], key=lambda path: path.stat().st_size):
        room -= path.stat().st_size
        if room < 0:
            left_out.append(path)
        else:
            files[str(path.relative_to(root))] = path.read_bytes()
    if left_out:
        more = " and more" if len(left_out) > 1 else ""
        print(
            f"A run sees at most {MAX_FILES:,} files and {MAX_BYTES // MIB} MiB of {root}, "
            f"which leaves out {left_out[0].name}{more}.",
            file=sys.stderr,
        )
    return Bundle(files, str(folder.relative_to(root)))


def _files_in(root: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(root, followlinks=True):
        here = Path(parent)
        folders[:] = sorted(name for name in folders if _holds_inputs(here / name))
        for path in (here / name for name in sorted(names) if not name.startswith(".")):
            if path.suffix != ".ipynb" and path.is_file() and os.access(path, os.R_OK):
                yield path


def _holds_inputs(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    is_a_loop = folder.parent.resolve().is_relative_to(folder.resolve())
    return not (
        folder.name[0] == "." or folder.name in _OUTPUT_FOLDERS or is_environment or is_a_loop
    )
