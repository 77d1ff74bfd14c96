"""Read a script, a transcript, Markdown or a notebook, and split it into code and the rest."""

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
from bugbook.triage import standalone, syntax
from bugbook.triage.excerpts import Excerpt
from bugbook.triage.extract import markdown, snippet, transcript

MAX_NOTEBOOK_BYTES = 64 * MIB  # most of a notebook is its outputs
_NOTEBOOK = re.compile(r'\s*\{\s*"(cells|metadata|nbformat\w*|worksheets)"\s*:')
_NEWLINE = re.compile(r"\r\n?")
# A browser shows the escape character as its picture, or as the replacement character.
_COLOURS = re.compile(r"[\x1b\u241b\ufffd]\[[\d;]*[mK]")


@dataclass(frozen=True)
class Paste:
    source: str
    changes: tuple[str, ...]  # one sentence for each thing that was done to get the source
    excerpts: tuple[Excerpt, ...] = field(default=(), compare=False)  # all that is not code


@dataclass
class _Found:
    """What has been taken from a text so far."""

    pieces: list[str] = field(default_factory=list)  # of the script
    changes: list[str] = field(default_factory=list)
    excerpts: list[Excerpt] = field(default_factory=list)
    blame: str = standalone.BROKEN  # if the pieces make no script


def name_of(file: str) -> str:
    return "stdin" if file == "-" else file


def read(file: str) -> Paste:
    """`file` is a path, or - for stdin."""
    name = name_of(file)
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
            data = stream.read(MAX_NOTEBOOK_BYTES + 1)
        if len(data) > MAX_NOTEBOOK_BYTES:
            raise _too_large(name)
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}.") from error
    except UnicodeError as error:
        raise _not_text(name) from error
    return clean(privacy.mask_secrets(text), name)


def clean(text: str, name: str) -> Paste:
    """Make a script that can stand alone. The text's form is recognised, and `name` is a hint."""
    if "\0" in text:
        raise _not_text(name)
    found = _Found()
    if name.endswith(".ipynb") or _NOTEBOOK.match(text):
        _from_notebook(text, name, found)
    else:
        _check_size(text, name)
        _from_text(_NEWLINE.sub("\n", text), name, found)
    source = "\n\n".join(filter(None, found.pieces)).rstrip() + "\n"
    source = standalone.complete(source, name, found.changes, found.blame)
    _check_size(source, name)
    standalone.check(source, name, found.blame)
    changes = dict.fromkeys(map(_one_line, found.changes))
    return Paste(source, tuple(changes), tuple(e for e in found.excerpts if e.text.strip()))


def _from_notebook(text: str, name: str, found: _Found) -> None:
    try:
        cells = nbformat.convert(nbformat.reader.reads(text), 4).cells
        code = [(c.source, c.get("outputs", [])) for c in cells if c.cell_type == "code"]
        _check_size("".join(source for source, _ in code), name)
        shown = [any(o.output_type == "execute_result" for o in outputs) for _, outputs in code]
        for number, cell in enumerate(cells, 1):
            outputs = _COLOURS.sub("", "\n".join(map(_text_of, cell.get("outputs", []))))
            found.excerpts.append(Excerpt("quote", outputs[-MIB:], f"the output of cell {number}"))
            if cell.cell_type == "markdown":
                found.excerpts.append(Excerpt("prose", cell.source[:MIB], f"cell {number}"))
    except (ValueError, AttributeError, KeyError, TypeError, nbformat.ValidationError) as error:
        raise UsageError(f"{name} is not a readable notebook: {_one_line(str(error))}") from error
    found.changes.append("Joined the notebook's code cells, from top to bottom.")
    pieces = [markdown.to_python(_NEWLINE.sub("\n", source), found.changes) for source, _ in code]
    has_checks = any("assert" in piece for piece in pieces)
    for piece, showed_a_value in zip(pieces, shown, strict=True):
        if showed_a_value and not has_checks:
            piece = transcript.with_last_value_printed(piece, found.changes)
        found.pieces.append(piece)


def _text_of(output: nbformat.NotebookNode) -> str:
    if output.output_type == "error":
        return f"{output.ename}: {output.evalue}"
    value = output.data.get("text/plain", "") if output.output_type == "execute_result" else ""
    return str(output.get("text", value))


def _from_text(text: str, name: str, found: _Found) -> None:
    if not syntax.parses(text) and _COLOURS.search(text):
        text = _COLOURS.sub("", text)
        found.changes.append("Removed a terminal's colour codes.")
    plain = snippet.unpadded(text)
    blocks = [] if syntax.parses(text) else markdown.parse(plain)
    prose = "\n".join(block.whole.text for block in blocks if block.whole.kind == "prose")
    has_unfenced_code = snippet.looks_like_code(prose)
    is_script = not blocks or syntax.parses(plain)  # all of it, as opposed to Markdown
    if not (is_script or any(block.fenced for block in blocks)):
        is_script = has_unfenced_code or transcript.is_transcript(text) or name.endswith(".py")
    changes: list[str] = []
    code = markdown.to_python(text, changes) if is_script else ""
    if not (is_script and syntax.parses(code)) and not any(b.code and b.fenced for b in blocks):
        may_have_code = has_unfenced_code or "`" in prose
        again = markdown.with_unfenced_code(plain, blocks) if may_have_code else []
        if any(block.code for block in again):
            blocks, is_script, found.blame = again, False, standalone.MISREAD
        elif has_unfenced_code and not name.endswith(".py"):
            found.blame = standalone.MISREAD
    elif has_unfenced_code and not is_script:
        found.changes.append("Left out lines that look like code but are outside every code block.")
        found.blame = standalone.MISREAD
    if is_script:
        output = markdown.output_beside(text, code)
        found.pieces.append(code)
        found.changes += changes
        found.excerpts.append(Excerpt("quote", output, "the output beside the code"))
    else:
        markdown.drop_unrelated(blocks)
        found.pieces += markdown.script_pieces(blocks, found.changes)
        found.excerpts += [block.without_code for block in blocks]


def _check_size(text: str, name: str) -> None:
    if len(text.encode(errors="replace")) > MAX_SCRIPT_BYTES:
        raise _too_large(name)


def _not_text(name: str) -> UsageError:
    return UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.")


def _too_large(name: str) -> UsageError:
    return UsageError(
        f"{name} is over the limit of {MAX_SCRIPT_BYTES // MIB} MiB of code "
        f"({MAX_NOTEBOOK_BYTES // MIB} MiB for a notebook with its outputs)."
    )


def _one_line(text: str) -> str:
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    return line if len(line) <= 160 else f"{line[:160]}..."
