"""Turn a TARGET (a bug id, a bug's folder or a script) into a script and its signature."""

import ast
import hashlib
import re
import tokenize
import warnings
from dataclasses import dataclass
from pathlib import Path

from bugbook import catalog
from bugbook.errors import UsageError, unknown
from bugbook.host import MIB
from bugbook.model import Bug, Signature

MAX_SCRIPT_BYTES = MIB


@dataclass(frozen=True)
class Target:
    name: str  # as it was typed
    source: str
    signature: Signature
    path: Path
    bug: Bug | None = None  # when the script is in a bug's folder

    @property
    def sha256(self) -> str:
        return digest(self.source)

    @property
    def checks_nothing(self) -> bool:
        """Whether the script only prints, so that passing says nothing of a wrong value."""
        return not re.search(r"assert|\braise\b|exit\(|gradcheck", _code_of(self.source))


def resolve(name: str, match: str | None = None) -> Target:
    """`match`, a regular expression, takes the place of the bug's own signature."""
    path = _script_named(name)
    bug = catalog.load(path.parent) if (path.parent / "bug.toml").is_file() else None
    signature = bug.signature if bug and path == bug.repro else Signature()
    if match is not None:
        try:
            re.compile(match)
        except re.error as error:
            raise UsageError(f"--match {match!r} is not a regular expression: {error}.") from error
        signature = Signature(pattern=match)
    source = read_script(path)
    try:
        if not _code_of(source):
            raise UsageError(f"{path} has no code in it.")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UsageError(
            f"{path} is not a Python script: {error}. `bugbook new` makes one from pasted text."
        ) from error
    return Target(name, source, signature, path, bug)


def scripts_of(folder: Path) -> list[Path]:
    """The scripts in a bug's folder that its history covers."""
    return [folder / "repro.py", *sorted(folder.glob("repro_*.py"))]


def read_script(path: Path) -> str:
    """Decoded as Python itself would, with plain newlines."""
    try:
        if path.stat().st_size > MAX_SCRIPT_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_SCRIPT_BYTES // MIB} MiB.")
        with tokenize.open(path) as file:
            return file.read()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from error
    except (SyntaxError, UnicodeError) as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()


def _script_named(name: str) -> Path:
    path = Path(name)
    if path.is_file():
        return path
    if name and (path / "repro.py").is_file():
        return path / "repro.py"
    bugs = {bug.id: bug for bug in catalog.all_bugs()}
    if name in bugs:
        return bugs[name].repro
    if name and path.exists():
        raise UsageError(f"{name} is neither a script nor a folder with a repro.py.")
    if path.suffix or len(path.parts) > 1:
        raise UsageError(f"there is no file or folder {name}.")
    raise unknown("bug", name, bugs)


def _code_of(source: str) -> str:
    """The script without its comments and its docstring."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source, "the script")
    if ast.get_docstring(tree) is not None:
        del tree.body[0]
    return ast.unparse(tree)
