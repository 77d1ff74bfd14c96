"""Read what a reporter has, in whatever form, and take the code out of it."""

import re
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import nbformat
from markdown_it import MarkdownIt
from markdown_it.token import Token

from bugbook.core.errors import UsageError
from bugbook.core.host import MIB
from bugbook.core.targets import MAX_SCRIPT_BYTES
from bugbook.intake import cell, script, syntax, transcript

MAX_NOTEBOOK_BYTES = 64 * MIB  # most of a notebook is its outputs
_NOTEBOOK = re.compile(r'\s*\{\s*"(cells|metadata|nbformat\w*|worksheets)"\s*:')
_PYTHON = re.compile(r"i?py(thon)?[\d.]*|pycon|python-repl|(py)?torch", re.IGNORECASE)
_UNLABELLED = ("", "text", "txt", "plaintext", "code")


@dataclass(frozen=True)
class Paste:
    source: str
    changes: tuple[str, ...]  # one sentence each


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
    return clean(text, name)


def clean(text: str, name: str) -> Paste:
    """A script that can stand alone. The form is told from the text, and `name` is a hint."""
    changes: list[str] = []
    if "\0" in text:
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    if name.endswith(".ipynb") or _NOTEBOOK.match(text):
        pieces = _from_notebook(text, name, changes)
    else:
        _check_size(text, name)
        pieces = _from_text(re.sub(r"\r\n?", "\n", text), name, changes)
    source = "\n\n".join(filter(None, pieces)).rstrip() + "\n"
    source = script.completed(source, name, changes)
    _check_size(source, name)
    script.check(source, name)
    return Paste(source, tuple(dict.fromkeys(map(_one_line, changes))))


def _from_notebook(text: str, name: str, changes: list[str]) -> list[str]:
    try:
        cells = nbformat.convert(nbformat.reader.reads(text), 4).cells
        code = [(c.source, c.get("outputs", [])) for c in cells if c.cell_type == "code"]
        _check_size("".join(source for source, _ in code), name)
        shown = [any(o.output_type == "execute_result" for o in outputs) for _, outputs in code]
    except (ValueError, AttributeError, KeyError, TypeError, nbformat.ValidationError) as error:
        raise UsageError(f"{name} is not a readable notebook: {_one_line(str(error))}") from error
    changes.append("Joined the notebook's code cells, from top to bottom.")
    pieces = [_piece(re.sub(r"\r\n?", "\n", source), changes) for source, _ in code]
    if any("assert" in piece for piece in pieces):
        return pieces
    return [
        transcript.printing_its_value(piece, changes) if value else piece
        for piece, value in zip(pieces, shown, strict=True)
    ]


def _from_text(text: str, name: str, changes: list[str]) -> list[str]:
    if syntax.parses(text) or syntax.parses(cell.unpadded(text)):
        return [cell.to_python(text, changes)]
    # Without HTML, so that a fence directly under <details> is still a fence.
    parser = MarkdownIt("commonmark", {"html": False}).disable("inline")
    tokens = parser.parse(cell.unpadded(text))
    blocks = [token for token in tokens if token.type in ("fence", "code_block")]
    prose = "\n".join(token.content for token in tokens if token.type == "inline")
    if not any(block.type == "fence" for block in blocks):
        if transcript.is_transcript(text) or cell.resembles_code(prose) or name.endswith(".py"):
            return [_piece(text, changes)]
    elif cell.resembles_code(prose):
        changes.append("Left out lines that look like code but are outside every code block.")
    return _from_blocks(blocks, changes)


def _from_blocks(blocks: list[Token], changes: list[str]) -> list[str]:
    pieces, left_out = [], []
    for block in blocks:
        line = str(block.map[0] + 1 if block.map else 0)
        if code := _from_block(block, changes):
            pieces.append((line, code))
        else:
            left_out.append(line)
    lines = ", ".join(line for line, _ in pieces)
    changes.insert(0, f"Took the code from the Markdown's {_blocks_at(lines)}.")
    if left_out:
        changes.insert(1, f"Left out the {_blocks_at(', '.join(left_out))}: not Python code.")
    return [code for _, code in pieces]


def _blocks_at(lines: str) -> str:
    return f"blocks at lines {lines}" if "," in lines else f"block at line {lines}"


def _from_block(block: Token, changes: list[str]) -> str:
    label, text = block.info.strip(), block.content
    if cell.resembles_code(label):  # the code began on the fence's own line
        label, text = "", f"{label}\n{text}"
    if not syntax.parses(text):  # or it ended on the closing fence's
        text = re.split(r"(?<=\S) *```+ *$", text, maxsplit=1, flags=re.MULTILINE)[0]
    language = re.split(r"[^\w.-]", label.lstrip("{. "))[0]
    if not (_PYTHON.fullmatch(language) or language in _UNLABELLED):
        has_script = re.search(r"^import torch\b", text, re.MULTILINE) and syntax.parses(text)
        if not (has_script or transcript.is_transcript(text)):
            return ""
    made: list[str] = []
    code = _piece(text, made)
    if not (cell.is_code(code) if syntax.parses(code) else cell.resembles_code(code)):
        return ""
    changes += made
    return code


def _piece(text: str, changes: list[str]) -> str:
    if not syntax.parses(text) and transcript.is_transcript(text):
        return transcript.to_python(text, changes)
    return cell.to_python(text, changes)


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
