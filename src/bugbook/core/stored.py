"""Read and write the files that carry a format version, as JSON or TOML."""

import json
import textwrap
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from bugbook.core.errors import UsageError
from bugbook.core.files import write_whole

Content = TypeVar("Content")
Table = dict[str, Any]


class UnknownFormat(UsageError):
    """The file may be a later bugbook's, so it must be left as it is."""


def read(
    path: Path,
    kind: type[Content],
    newest: int = 1,
    *,
    prepare: Callable[[Table], Table] = lambda table: table,
    advice: str = "",
) -> Content:
    """Read a file as a `kind`, or raise a UsageError that names its fault and gives `advice`.

    `prepare` brings the table of any format up to `newest` into the shape of `kind`.
    """
    try:
        is_toml = path.suffix == ".toml"
        table = (
            tomllib.loads(path.read_text(encoding="utf-8-sig"))
            if is_toml
            else json.loads(path.read_bytes())
        )
        if not isinstance(table, dict) or "format" not in table:
            raise ValueError("the key 'format' is missing")
        check_format(path, table["format"], newest)
        return msgspec.convert(prepare(table), kind)
    except UnknownFormat:
        raise
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, RecursionError, UsageError) as error:
        fault = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
        raise UsageError(f"{path}: {fault.removesuffix('.')}. {advice}".strip()) from error


def check_format(path: Path, version: object, newest: int) -> None:
    if isinstance(version, str):
        raise UnknownFormat(f"{path}: format {version!r} must be a number, without quotes.")
    if version not in range(1, newest + 1):
        known = f"1 to {newest}" if newest > 1 else "1"
        raise UnknownFormat(f"{path}: format {version!r} is not {known}, which this bugbook reads.")


def to_json(content: object, version: int = 1, *, levels: int | None = None) -> str:
    """Indented JSON. What is nested more than `levels` deep is written on one line."""
    table = {"format": version, **msgspec.to_builtins(content)}
    return (json.dumps(table, indent=1) if levels is None else _indented(table, levels)) + "\n"


def write(path: Path, content: object, version: int = 1, *, levels: int | None = None) -> None:
    write_whole(path, to_json(content, version, levels=levels))


def _indented(value: object, levels: int) -> str:
    if not (levels and value and isinstance(value, dict | list | tuple)):
        return json.dumps(value)
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_indented(its, levels - 1)}" for key, its in value.items()]
        opening, closing = "{}"
    else:
        items = [_indented(item, levels - 1) for item in value]
        opening, closing = "[]"
    return "\n".join([opening, textwrap.indent(",\n".join(items), " "), closing])
