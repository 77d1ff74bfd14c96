"""Fill a new folder with finished files, or else leave everything as it was."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from bugbook.core.errors import UsageError


def checked(out: Path) -> Path:
    """Check that `out` is new or has only hidden files, such as .git. Returns its real path."""
    out = Path(os.path.realpath(out))  # so that `missing/..` is seen for what it is
    nearest = next(path for path in (out, *out.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UsageError(f"cannot write to {out}: {nearest} is not a folder.")
    try:
        if nearest == out and any(not path.name.startswith(".") for path in out.iterdir()):
            raise UsageError(f"{out} already holds files. Name a new or empty folder.")
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UsageError(f"cannot write to {out}: {error.strerror}.") from error
    return out


def publish(folder: Path, out: Path) -> list[str]:
    """Copy the files of `folder` into `out`, all or none. Returns their names."""
    checked(out)  # again, because the work took a while
    names = [path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file()]
    names = [name for name in names if not (out / name).exists()]  # the user's own .gitignore
    with ExitStack() as undo:
        for name in names:
            for path in reversed((out / name).parents):
                if not path.is_dir():
                    path.mkdir()
                    undo.callback(path.rmdir)
            with (out / name).open("xb") as copy:
                undo.callback((out / name).unlink)
                copy.write((folder / name).read_bytes())
        undo.pop_all()
    return list(map(str, names))
