"""Write files whole or not at all."""

import os
import shutil
import tempfile
import uuid
from pathlib import Path

from bugbook.core.errors import UsageError


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step, so that an interrupt or a full disk leaves the old file.

    A symbolic link stays a link, and the file keeps its permissions.
    """
    real = Path(os.path.realpath(path))
    draft = real.with_name(f".{real.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            if real.exists():
                shutil.copymode(real, draft)
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(real)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def prepare_folder(folder: Path) -> None:
    """Create `folder` and prove that it takes a file, before any work depends on it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(b"x")
    except OSError as error:
        reason = "it is not a folder" if folder.is_file() else error.strerror
        raise UsageError(f"cannot write to {folder}: {reason}.") from error
