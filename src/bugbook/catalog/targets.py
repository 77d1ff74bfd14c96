"""Turn a TARGET (a bug id, a bug's folder or a script) into a repro that is ready to run."""

import ast
import hashlib
import re
import tokenize
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from bugbook.catalog import bundle, discovery
from bugbook.catalog.records import DEFAULT_SECONDS, Bug, Bundle, Repro, Signature
from bugbook.core.errors import UsageError, unknown
from bugbook.core.host import MIB

MAX_SCRIPT_BYTES = MIB


@dataclass(frozen=True, kw_only=True)
class Target(Repro):
    name: str  # as it was typed
    path: Path
    bug: Bug | None = None  # when the script is in a bug's folder

    def with_fix(self, module: str = "fix", *, elsewhere: bool = False) -> Self:
        """The same script, with that module's functions in the places that bug.toml names.

        An interpreter `elsewhere` has no bugbook, so it gets a copy of a built-in module.
        """
        if not (self.bug and self.bug.replaces):
            raise UsageError("bug.toml needs a [replaces] table, to say where fix.py goes.")
        files, path = self.bundle, self.bug.folder.resolve() / f"{module}.py"
        if path.is_relative_to(discovery.PACKAGE) and elsewhere:
            files = Bundle({path.name: path.read_bytes()})
        elif path.is_relative_to(discovery.PACKAGE):
            module = f"bugbook.bugs.{self.bug.id}.{module}"
        replaces = {name: f"{module}:{function}" for name, function in self.bug.replaces.items()}
        return replace(self, replaces=replaces, bundle=files)


def resolve(
    name: str, match: str | None = None, seconds: float | None = None, *, with_files: bool = True
) -> Target:
    """Read the target `name`. `match` and `seconds` override bug.toml's signature and timeout."""
    path = _script_named(name)
    bug = discovery.load(path.parent) if (path.parent / "bug.toml").is_file() else None
    signature = bug.signature if bug and path == bug.repro else Signature()
    if match is not None:
        try:
            re.compile(match)
        except re.error as error:
            raise UsageError(f"--match {match!r} is not a regular expression: {error}.") from error
        signature = Signature(pattern=match)
    source = read_script(path)
    checked_code(source, str(path))
    if not bug:
        return Target(source, signature, seconds or DEFAULT_SECONDS, name=name, path=path)
    return Target(
        source,
        signature,
        seconds or bug.timeout,
        env={variable: str(value) for variable, value in bug.env.items()},
        ranks=bug.ranks,
        bundle=bundle.of(bug.folder) if with_files else Bundle(),
        gpus=bug.gpus if path == bug.repro else 0,
        confined=bug.confined,
        name=name,
        path=path,
        bug=bug,
    )


def scripts_of(folder: Path) -> list[Path]:
    """The scripts in a bug's folder that its history covers."""
    return [folder / "repro.py", *sorted(folder.glob("repro_*.py"))]


def read_script(path: Path) -> str:
    """A script's text, decoded as Python would, with plain newlines."""
    try:
        if path.stat().st_size > MAX_SCRIPT_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_SCRIPT_BYTES // MIB} MiB.")
        with tokenize.open(path) as file:
            return file.read()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from error
    except (SyntaxError, UnicodeError) as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def code_of(source: str) -> str:
    """The script without its comments, its docstring and its own layout."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source, "the script")
    if ast.get_docstring(tree) is not None:
        del tree.body[0]
    return ast.unparse(tree)


def checked_code(source: str, name: str) -> str:
    """Like `code_of`, but a UsageError for what is empty or is not Python."""
    try:
        if not (code := code_of(source)):
            raise UsageError(f"{name} has no code in it.")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UsageError(
            f"{name} is not a Python script: {error}. `bugbook new` makes one from pasted text."
        ) from error
    return code


def _script_named(name: str) -> Path:
    path = Path(name)
    if path.is_file():
        return path
    if name and (path / "repro.py").is_file():
        return path / "repro.py"
    bugs = {bug.id: bug for bug in discovery.current().all_bugs()}
    if name in bugs:
        return bugs[name].repro
    if name and path.exists():
        raise UsageError(f"{name} is neither a script nor a folder with a repro.py.")
    if path.suffix or len(path.parts) > 1:
        raise UsageError(f"there is no file or folder {name}.")
    raise unknown("bug", name, bugs)
