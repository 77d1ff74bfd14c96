"""Store the outputs of a run in the notebooks themselves, for `bugbook run --update`."""

from collections.abc import Sequence
from pathlib import Path

from nbformat import NotebookNode
from packaging.version import Version

from bugbook import drygpu
from bugbook.catalog.records import Chapter
from bugbook.core.errors import UsageError
from bugbook.core.files import write_whole
from bugbook.notebook import notebooks, results
from bugbook.notebook.results import RunResult


class Updater:
    """Make it before the run, so that it can tell which notebooks were edited meanwhile."""

    def __init__(
        self, chapters: Sequence[Chapter], out: Path, *, check: bool = False, force: bool = False
    ) -> None:
        self._out, self._check, self._force = out, check, force
        self._paths = {chapter.id: chapter.notebook for chapter in chapters}
        for path in self._paths.values():
            if _is_installed(path):
                raise UsageError(
                    f"{path} belongs to an installed package, so --update may not rewrite it. "
                    "Use a checkout, or leave out --update."
                )
        self._before = {path: path.read_bytes() for path in self._paths.values()}

    def store(self, result: RunResult) -> tuple[str, bool]:
        """Rewrite one notebook if it may. Returns what became of it, and whether that failed."""
        path = self._paths[result.id]
        if result.error:
            return _left(result.error), result.status == "failed"
        fresh = notebooks.tidy(notebooks.read(self._out / path.name))
        text = notebooks.to_text(fresh)
        results.output_folder(self._out).write({path.name: text})  # ready to be copied by hand
        if not path.is_file() or path.read_bytes() != self._before[path]:
            return _left("it was edited during the run"), True
        stored = notebooks.read(path)
        comparable = self._check and _same_code(stored, fresh)
        if comparable and (difference := notebooks.difference(stored, fresh)):
            return _left(difference), True
        if drygpu.active():
            return _left("a run on dry GPUs has no times"), False
        if not self._force and (why := why_keep(stored, fresh)):
            return _left(f"{why} (--force replaces them)"), False
        write_whole(path, text)
        return "updated", False


def why_keep(stored: NotebookNode, fresh: NotebookNode) -> str | None:
    """Why the stored outputs are the better ones: still current, and a GPU's or a newer torch's."""
    stored_card, fresh_card = (notebooks.records(one).get("bug") for one in (stored, fresh))
    if not _same_code(stored, fresh) or stored_card != fresh_card:
        return None
    if notebooks.difference(stored, fresh) or notebooks.shows_gpu_work(fresh):
        return None
    if notebooks.shows_gpu_work(stored):
        return "its GPU outputs are still current"
    then, now = (Version(one.metadata.bugbook.get("torch", "0")) for one in (stored, fresh))
    if then.release > now.release:
        return f"its outputs from torch {then} are still current"
    return None


def _left(why: str) -> str:
    return f"left as it was, because {why}"


def _same_code(stored: NotebookNode, fresh: NotebookNode) -> bool:
    """Whether the stored outputs came from the code that has just run."""
    digest = stored.metadata.get("bugbook", {}).get("code_sha256")
    return bool(digest == notebooks.code_digest(fresh))


def _is_installed(path: Path) -> bool:
    """Whether a wheel put it there. An installer lists each such file in a RECORD above it."""
    path = path.resolve()
    return any(
        f"\n{path.relative_to(folder)},".encode() in b"\n" + record.read_bytes()
        for folder in path.parents
        for record in folder.glob("*.dist-info/RECORD")
    )
