"""Read what a reporter has, in whatever form, and take the code out of it."""

import re
import sys
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import nbformat

from bugbook.catalog.targets import MAX_SCRIPT_BYTES
from bugbook.core import privacy
from bugbook.core.errors import UsageError
from bugbook.core.host import MIB
from bugbook.triage import blocks, cell, completing, syntax, transcript
from bugbook.triage.passages import Passage

MAX_NOTEBOOK_BYTES = 64 * MIB  # most of a notebook is its outputs
_NOTEBOOK = re.compile(r'\s*\{\s*"(cells|metadata|nbformat\w*|worksheets)"\s*:')
# A browser shows the escape character as its picture, or as the replacement character.
_COLOURS = re.compile(r"[\x1b\u241b\ufffd]\[[\d;]*[mK]")


@dataclass(frozen=True)
class Paste:
    source: str
    changes: tuple[str, ...]  # one sentence each
    said: tuple[Passage, ...] = field(default=(), compare=False)  # all that is not code


def read(file: str) -> Paste:
    """`file` is a path, or - for stdin."""
    name = "stdin" if file == "-" else file
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
            data = stream.read(MAX_NOTEBOOK_BYTES + 1)
        if len(data) > MAX_NOTEBOOK_BYTES:
            raise _too_large(name)
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
    return clean(privacy.mask_secrets(text), name)


def clean(text: str, name: str) -> Paste:
    """A script that can stand alone. The form is told from the text, and `name` is a hint."""
    changes: list[str] = []
    said: list[Passage] = []
    if "\0" in text:
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    if name.endswith(".ipynb") or _NOTEBOOK.match(text):
        pieces, blame = _from_notebook(text, name, changes, said), completing.BROKEN
    else:
        _check_size(text, name)
        pieces, blame = _from_text(re.sub(r"\r\n?", "\n", text), name, changes, said)
    source = "\n\n".join(filter(None, pieces)).rstrip() + "\n"
    source = completing.completed(source, name, changes, blame)
    _check_size(source, name)
    completing.check(source, name, blame)
    said = [passage for passage in said if passage.text.strip()]
    return Paste(source, tuple(dict.fromkeys(map(_one_line, changes))), tuple(said))


def _from_notebook(text: str, name: str, changes: list[str], said: list[Passage]) -> list[str]:
    try:
        cells = nbformat.convert(nbformat.reader.reads(text), 4).cells
        code = [(c.source, c.get("outputs", [])) for c in cells if c.cell_type == "code"]
        _check_size("".join(source for source, _ in code), name)
        shown = [any(o.output_type == "execute_result" for o in outputs) for _, outputs in code]
        for number, one in enumerate(cells, 1):
            outputs = _COLOURS.sub("", "\n".join(map(_text_of, one.get("outputs", []))))
            said.append(Passage("quote", outputs[-MIB:], f"the output of cell {number}"))
            if one.cell_type == "markdown":
                said.append(Passage("prose", one.source[:MIB], f"cell {number}"))
    except (ValueError, AttributeError, KeyError, TypeError, nbformat.ValidationError) as error:
        raise UsageError(f"{name} is not a readable notebook: {_one_line(str(error))}") from error
    changes.append("Joined the notebook's code cells, from top to bottom.")
    pieces = [blocks.piece(re.sub(r"\r\n?", "\n", source), changes) for source, _ in code]
    if any("assert" in piece for piece in pieces):
        return pieces
    return [
        transcript.printing_its_value(piece, changes) if value else piece
        for piece, value in zip(pieces, shown, strict=True)
    ]


def _text_of(output: nbformat.NotebookNode) -> str:
    if output.output_type == "error":
        return f"{output.ename}: {output.evalue}"
    value = output.data.get("text/plain", "") if output.output_type == "execute_result" else ""
    return str(output.get("text", value))


def _from_text(
    text: str, name: str, changes: list[str], said: list[Passage]
) -> tuple[list[str], str]:
    """The pieces of code, and whose fault it is if they make no script."""
    if not syntax.parses(text) and _COLOURS.search(text):
        text = _COLOURS.sub("", text)
        changes.append("Removed a terminal's colour codes.")
    found = [] if syntax.parses(text) else blocks.of(plain := cell.unpadded(text))
    prose = "\n".join(block.whole.text for block in found if block.whole.kind == "prose")
    loose, blame = cell.resembles_code(prose), completing.BROKEN
    is_script = (
        not found
        or syntax.parses(plain)
        or (
            not any(block.fenced for block in found)
            and (loose or transcript.is_transcript(text) or name.endswith(".py"))
        )
    )
    made: list[str] = []
    code = blocks.piece(text, made) if is_script else ""
    if not (is_script and syntax.parses(code)) and not any(b.code and b.fenced for b in found):
        again = blocks.with_unfenced_code(plain, found) if loose or "`" in prose else []
        if any(block.code for block in again):
            found, is_script, blame = again, False, completing.UNREAD
        elif loose and not name.endswith(".py"):
            blame = completing.UNREAD
    elif loose and not is_script:
        changes.append("Left out lines that look like code but are outside every code block.")
        blame = completing.UNREAD
    if is_script:
        changes += made
        said.append(
            Passage("quote", blocks.beside_the_code(text, code), "the output beside the code")
        )
        return [code], blame
    blocks.drop_strays(found)
    said += [block.said for block in found]
    return list(blocks.code_and_changes(found, changes)), blame


def _check_size(text: str, name: str) -> None:
    if len(text.encode(errors="replace")) > MAX_SCRIPT_BYTES:
        raise _too_large(name)


def _too_large(name: str) -> UsageError:
    return UsageError(
        f"{name} is over the limit of {MAX_SCRIPT_BYTES // MIB} MiB of code "
        f"({MAX_NOTEBOOK_BYTES // MIB} MiB for a notebook with its outputs)."
    )


def _one_line(text: str) -> str:
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    return line if len(line) <= 160 else f"{line[:160]}..."
