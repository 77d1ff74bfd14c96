"""Find code that stands among prose, with no fence around it."""

import re
from collections.abc import Iterator

from bugbook.triage import cell, syntax

_LONGEST = 300  # lines of one statement
_MAX_TRIES = 5000  # so that a megabyte of near-code is refused quickly
_BROKEN = re.compile(r"^[\w.]+ = (?!tensor|array)|^[\w.]+\([^)\n]*(?<![],])$", re.MULTILINE)
_GOES_ON = re.compile(r"\s|[)\]}]|(else|elif|except|finally)\b")
_MAY_START = re.compile(r"[@\w.\[\], ]+[-+*/@]?[=(]|@\w|(import|from|del|try|assert|class)\b")


def split(text: str) -> Iterator[tuple[int, str, bool]]:
    """Runs of lines: each one's first line number, its text, and whether it is code."""
    lines = [
        re.sub(r"^( *)`+(?=[^`]*`* *$)|(?<=[^`])`+ *$", r"\1", line) for line in text.split("\n")
    ]
    original, start, position, in_code, tries = text.split("\n"), 0, 0, False, _MAX_TRIES
    while position < len(lines):
        line, end = lines[position], None
        if line.strip() and not line.startswith("#"):
            if cell.resembles_code(line) or _MAY_START.match(line):
                end, tries = _end_of_statement(lines, position, tries)
            if (end is not None) != in_code:
                yield (
                    start + 1,
                    "\n".join((lines if in_code else original)[start:position]),
                    in_code,
                )
                start, in_code = position, not in_code
        position = end or position + 1
    yield start + 1, "\n".join((lines if in_code else original)[start:]), in_code


def may_be_code(line: str) -> bool:
    """For a line that is about to be left out, which could leave out the bug."""
    is_code = syntax.parses(line) and cell.is_code(line) and not re.match(r"\w+ ?= ?[-\d]", line)
    return is_code or bool(cell.resembles_code(re.sub("`[^`]+`", "", line)) or _BROKEN.search(line))


def _end_of_statement(lines: list[str], start: int, tries: int) -> tuple[int | None, int]:
    for end in range(start + 1, min(start + _LONGEST, len(lines)) + 1):
        later = (line for line in lines[end : end + _LONGEST] if line[:1] not in ("", "#"))
        if not lines[end - 1] or _GOES_ON.match(next(later, "")):
            continue
        if (tries := tries - 1) < 0:
            break
        code = "\n".join(lines[start:end]).translate(cell.TYPOGRAPHY)
        if syntax.parses(code):
            return end if cell.is_code(code) else None, tries
    return None, tries
