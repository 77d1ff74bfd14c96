"""Take the code out of a Python, doctest or IPython transcript."""

import ast
import re
from dataclasses import dataclass, field

from bugbook.triage import syntax
from bugbook.triage.extract import snippet

_PROMPT = re.compile(r"^ *(?:>>>|In ?\[[\d *]*\]:)(?: |$|(?=[\w%!]))", re.MULTILINE)
_CONTINUATION_PROMPT = re.compile(r" *(?:\.{3,}:|\.\.\.)(?: |$|(?=\t))")
_OUT = re.compile(r" *Out ?\[\d+\]:")
_MISTYPED = re.compile(r"^ *((Name|Syntax|Indentation|Tab)Error|KeyboardInterrupt)\b", re.MULTILINE)
_MAX_ENTRY_LINES = 500  # lines
_EXIT = re.compile(r"(exit|quit)(\(\))?")


@dataclass
class _Entry:
    """What was typed at one prompt, and what it showed."""

    typed: list[str]
    margin: int  # of the prompt
    width: int  # of the margin and the prompt
    shown: list[str] = field(default_factory=list)

    @property
    def code(self) -> str:
        return "\n".join(self.typed).strip("\n")

    @property
    def was_mistyped(self) -> bool:
        return _MISTYPED.search("\n".join(self.shown)) is not None

    @property
    def raised(self) -> bool:
        return self.was_mistyped or snippet.TRACEBACK.search("\n".join(self.shown)) is not None


def is_transcript(text: str) -> bool:
    return _PROMPT.search(snippet.unpadded(text)) is not None


def shown(text: str) -> str:
    """What the session printed, without its prompts and code."""
    lines = (line for entry in _entries(snippet.unpadded(text)) for line in entry.shown)
    return "\n".join(_OUT.sub("", line) for line in lines)


def to_python(text: str, changes: list[str]) -> str:
    entries = [entry for entry in _entries(snippet.unpadded(text)) if entry.code]
    entries = [entry for entry in entries if not _EXIT.fullmatch(entry.code)]
    changes.append("Removed the prompts, and the output between them.")
    checks = {n for n, entry in enumerate(entries) if "assert" in entry.code}
    failures = [n for n, entry in enumerate(entries) if entry.raised and not entry.was_mistyped]
    # A script stops at its first error, so those that the session went on from have to go.
    last_needed = max([*checks, *failures], default=-1)
    opening = _PROMPT.split(snippet.unpadded(text), maxsplit=1)[0].strip("\n")
    pieces = [opening] if syntax.parses(opening) and snippet.is_code(opening) else []
    for number, entry in enumerate(entries):
        went_on = number < (len(entries) - 1 if entry.was_mistyped else last_needed)
        last_failed_check = number in checks and [number] == failures[-1:]
        if entry.raised and went_on and not last_failed_check:
            changes.append(f"Left out a line that failed before the session went on: {entry.code}")
            continue
        code = snippet.to_python(entry.code, changes)
        if any(entry.shown) and not entry.raised and not checks:
            code = with_last_value_printed(code, changes)
        pieces.append(code)
    return "\n".join(filter(None, pieces))


def with_last_value_printed(code: str, changes: list[str]) -> str:
    """Print the last expression, whose value a prompt shows and a script does not."""
    last = syntax.parse(code).body[-1:] if syntax.parses(code) else []
    if not last or not isinstance(last[0], ast.Expr) or ast.unparse(last[0]).startswith("print("):
        return code
    changes.append("Put print() around the expressions whose values were shown.")
    return syntax.with_prints(code, last)


def _entries(text: str) -> list[_Entry]:
    entries: list[_Entry] = []
    unprompted = False  # whether the line before was code without a prompt
    for line in text.split("\n"):
        if prompt := _PROMPT.match(line):
            entries.append(_Entry([line[prompt.end() :]], _indent(line), prompt.end()))
            unprompted = False
        elif entries:
            entry = entries[-1]
            if not entry.shown and (more := _CONTINUATION_PROMPT.match(line)):
                entry.typed.append(line[more.end() :])
            elif not entry.shown and (code := _continuation(entry, line, unprompted)) is not None:
                entry.typed.append(code)
                unprompted = True
            else:
                entry.shown.append(line)
    return entries


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _continuation(entry: _Entry, line: str, unprompted: bool) -> str | None:
    """The code in a line with no prompt, as copying from a notebook's page leaves it."""
    if _OUT.match(line) or snippet.TRACEBACK.match(line) or line.lstrip().startswith("-" * 20):
        return None
    if len(entry.typed) == 1 and entry.code.endswith(":") and _indent(line) <= entry.width:
        entry.width = entry.margin  # the block is indented from the margin, not from the prompt
    aligned = entry.width > entry.margin and not line[: entry.width].strip()
    code = line[entry.width if aligned and entry.typed[0] else entry.margin :]
    in_block = unprompted and (not code or code[0].isspace())
    is_statement = syntax.parses(code) or code.endswith((":", "(", "[", ","))
    in_cell = (aligned or not entry.typed[0]) and is_statement and snippet.is_code(code)
    return code if in_block or in_cell or _is_unfinished(entry) else None


def _is_unfinished(entry: _Entry) -> bool:
    if len(entry.typed) > _MAX_ENTRY_LINES:  # parsing it again for every line would take minutes
        return True
    is_magic = entry.code.startswith(("%", "!")) or "?" in entry.code
    return not is_magic and not syntax.parses(entry.code)
