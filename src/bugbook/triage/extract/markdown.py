"""Split Markdown into blocks, and find the code in them, with or without fences."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from markdown_it import MarkdownIt

from bugbook.core.errors import UsageError
from bugbook.triage import standalone, syntax
from bugbook.triage.excerpts import Excerpt
from bugbook.triage.extract import snippet, transcript

_PYTHON = re.compile(r"i?py(thon)?[\d.]*|pycon|python-repl|(py)?torch", re.IGNORECASE)
_UNLABELLED = ("", "text", "txt", "plaintext", "code")
_IMPORTS_TORCH = re.compile(r"^(import|from) torch\b", re.MULTILINE)
_ARROW = re.compile(r"^(?:>+|[-=]>) ", re.MULTILINE)
_MAX_CHOICES = 20  # blocks among which to look for those that belong to the script
# For code that has no fence around it.
_MAX_STATEMENT_LINES = 300
_MAX_TRIES = 5000  # so that a megabyte of near-code is refused quickly
_BROKEN_CODE = re.compile(r"^[\w.]+ = (?!tensor|array)|^[\w.]+\([^)\n]*(?<![],])$", re.MULTILINE)
_GOES_ON = re.compile(r"\s|[)\]}]|(else|elif|except|finally)\b")
_MAY_START = re.compile(r"[@\w.\[\], ]+[-+*/@]?[=(]|@\w|(import|from|del|try|assert|class)\b")


@dataclass
class Block:
    """A paragraph or a code block, and the part of the script that it holds, if any."""

    line: int
    whole: Excerpt
    fenced: bool = False
    code: str = ""
    changes: list[str] = field(default_factory=list)  # made to get the code

    @property
    def without_code(self) -> Excerpt:
        if not self.code:
            return self.whole
        return replace(self.whole, text=output_beside(self.whole.text, self.code), intro="")


def parse(text: str) -> list[Block]:
    # Without HTML, so that a fence directly under <details> is still a fence.
    tokens = MarkdownIt("commonmark", {"html": False}).disable("inline").parse(text)
    blocks, intro, heading, text_lines = [], "", "", text.split("\n")
    for before, token in zip([None, *tokens], tokens, strict=False):
        line = token.map[0] + 1 if token.map else 0
        if token.type == "inline":
            is_heading = before is not None and before.type == "heading_open"
            previous = intro
            intro, heading = ("", token.content) if is_heading else (token.content, heading)
            prose = Excerpt("prose", token.content, f"the text at line {line}", "", heading)
            blocks.append(Block(line, prose))
            if token.level and text_lines[line - 1].lstrip().startswith(">"):
                blocks.append(Block(line, replace(prose, kind="quote", intro=previous)))
            blocks += (Block(line, quote) for quote in _in_backticks(prose, previous))
        elif token.type in ("fence", "code_block"):
            label, content = _mended(token.info.strip(), token.content)
            quote = Excerpt("quote", content, f"the block at line {line}", intro, heading)
            blocks.append(block := Block(line, quote, token.type == "fence"))
            block.code, intro = _code_in(label, content, block.changes), ""
    return blocks


def with_unfenced_code(text: str, blocks: list[Block]) -> list[Block]:
    """Read the text again, for code outside its fences. Gives nothing if some is left over."""
    found = [block for block in blocks if block.fenced]
    lines = text.split("\n")
    for block in found:
        for number in range(block.line - 1, block.line + block.whole.text.count("\n") + 1):
            lines[number : number + 1] = [""]
    for line, run, is_code in _code_and_prose("\n".join(lines)):
        excerpt = Excerpt("prose", run, f"the text at line {line}")
        if is_code:
            found.append(block := Block(line, excerpt))
            block.code = snippet.to_python(run, block.changes)
        elif any(map(_may_be_code, run.split("\n"))):
            return []
        else:
            found += _sections(line, run)
    return sorted(found, key=lambda block: block.line)


def drop_unrelated(blocks: list[Block]) -> None:
    """Leave out broken blocks, such as quotes of torch's source, beside a script that is whole."""
    with_code = [block for block in blocks if block.code]
    if not 1 < len(with_code) <= _MAX_CHOICES or _is_a_script(with_code):
        return
    scripts = (b for b in with_code if _IMPORTS_TORCH.search(b.code) and _is_a_script([b]))
    if not (first := next(scripts, None)):
        return
    assigned = (node for node in syntax.parse(first.code).body if isinstance(node, ast.Assign))
    variables = {ast.unparse(node.targets[0]) for node in assigned}
    kept = [first]
    for block in with_code:
        if block.line > first.line and _is_a_script([*kept, block]):
            kept.append(block)
        elif block.line < first.line or (
            block is not first and variables.isdisjoint(re.findall(r"\w+", block.code))
        ):  # one that goes on with the script's variables may be where it fails
            block.code = ""


def script_pieces(blocks: list[Block], changes: list[str]) -> Iterator[str]:
    """The code of each block that has some. `changes` is told which those were."""
    taken = [block for block in blocks if block.code]
    if any(block.whole.kind == "prose" for block in taken):
        changes.append(f"Took the code from among the prose, in the {_name_blocks(taken)}.")
    else:
        changes.append(f"Took the code from the Markdown's {_name_blocks(taken)}.")
    quotes = [b for b in blocks if not b.code and b.whole.place.startswith("the block")]
    if quotes:
        changes.append(f"Left out the {_name_blocks(quotes)}: not part of the script.")
    for block in taken:
        changes += block.changes
        yield block.code


def to_python(text: str, changes: list[str]) -> str:
    """The code of one block, whether that is a transcript or a snippet."""
    if not syntax.parses(text) and transcript.is_transcript(text):
        return transcript.to_python(text, changes)
    return snippet.with_output_as_comments(snippet.to_python(text, changes), changes)


def output_beside(text: str, code: str) -> str:
    """The lines of `text` that did not become `code`."""
    if _marks_output(text):
        return ""
    if transcript.is_transcript(text) and not syntax.parses(text):
        return transcript.shown(text)
    taken = {line.strip().removeprefix("# ").strip() for line in code.split("\n")}
    taken |= {line.strip() for line in code.split("\n")}
    lines = snippet.unpadded(text).split("\n")
    return "\n".join(
        line for line in lines if line.translate(snippet.TYPOGRAPHY).strip() not in taken
    )


def _name_blocks(blocks: list[Block]) -> str:
    lines = ", ".join(str(block.line) for block in blocks)
    return f"blocks at lines {lines}" if len(blocks) > 1 else f"block at line {lines}"


def _is_a_script(blocks: list[Block]) -> bool:
    try:
        standalone.check(
            standalone.complete("\n\n".join(b.code for b in blocks) + "\n", "", []), ""
        )
    except UsageError:
        return False
    return True


def _mended(label: str, text: str) -> tuple[str, str]:
    """A block's label and text, with any code that shares a line with a fence put right."""
    if snippet.looks_like_code(label):  # the code began on the fence's own line
        label, text = "", f"{label}\n{text}"
    if not syntax.parses(text):  # or it ended on the closing fence's
        text = re.split(r"(?<=\S) *```+ *$", text, maxsplit=1, flags=re.MULTILINE)[0]
    return label, text


def _code_in(label: str, text: str, changes: list[str]) -> str:
    language = re.split(r"[^\w.-]", label.lstrip("{. "))[0]
    if not (_PYTHON.fullmatch(language) or language in _UNLABELLED):
        has_script = _IMPORTS_TORCH.search(text) and syntax.parses(text)
        if not (has_script or transcript.is_transcript(text)):
            return ""
    code = to_python(_ARROW.sub("# ", text) if _marks_output(text) else text, changes)
    if syntax.parses(code):
        return code if snippet.is_code(code) else ""
    if above := _above_its_output(code):
        changes.append("Left out the output that was pasted below the script.")
        return above
    return code if snippet.looks_like_code(code) else ""


def _sections(line: int, run: str) -> Iterator[Block]:
    """Give each section both as prose and as a quote, since without fences they look alike."""
    for part in re.split(r"(?m)^(?=#+ )", run):
        heading = part.partition("\n")[0] if part.startswith("#") else ""
        prose = Excerpt("prose", part, f"the text at line {line}", heading=heading)
        yield Block(line, prose)
        yield Block(line, replace(prose, kind="quote", text=re.sub(r"(?m)^ *`+|`+ *$", "", part)))
        line += part.count("\n")


def _in_backticks(prose: Excerpt, intro: str) -> Iterator[Excerpt]:
    """Runs of lines that are each one span of inline code."""
    for run in re.finditer(r"(?m)(?:^`+[^`\n]+`+\.? *(?:\n|$))+", prose.text):
        text = re.sub(r"(?m)^`+|`+\.? *$", "", run[0])
        yield replace(prose, kind="quote", text=text, intro=prose.text[: run.start()] or intro)


def _marks_output(text: str) -> bool:
    """Whether arrows or prompts mark the lines of output, and not those of code."""
    marked = [_ARROW.sub("", line) for line in text.split("\n") if _ARROW.match(line)]
    return bool(marked and _IMPORTS_TORCH.search(text)) and not any(
        snippet.is_code(line) or (line.isidentifier() and line not in ("True", "False", "nan"))
        for line in marked
    )


def _above_its_output(code: str) -> str:
    """The lines before the first syntax error, if they are a script and the rest is not."""
    lines = code.split("\n")
    try:
        syntax.parse(code)
    except syntax.UNPARSABLE as error:
        cut = (getattr(error, "lineno", None) or 1) - 1
        above = "\n".join(lines[:cut])
        has_code = any(_may_be_code(line.strip()) for line in lines[cut:])
        if _IMPORTS_TORCH.search(above) and syntax.parses(above) and not has_code:
            return above
    return ""


def _code_and_prose(text: str) -> Iterator[tuple[int, str, bool]]:
    """Split text into runs of lines: each one's first line number, text, and whether it is code."""
    lines = [
        re.sub(r"^( *)`+(?=[^`]*`* *$)|(?<=[^`])`+ *$", r"\1", line) for line in text.split("\n")
    ]
    original, start, position, in_code, tries = text.split("\n"), 0, 0, False, _MAX_TRIES
    while position < len(lines):
        line, end = lines[position], None
        if line.strip() and not line.startswith("#"):
            if snippet.looks_like_code(line) or _MAY_START.match(line):
                end, tries = _end_of_statement(lines, position, tries)
            if (end is not None) != in_code:
                run = (lines if in_code else original)[start:position]
                yield start + 1, "\n".join(run), in_code
                start, in_code = position, not in_code
        position = end or position + 1
    yield start + 1, "\n".join((lines if in_code else original)[start:]), in_code


def _may_be_code(line: str) -> bool:
    """A generous test, for a line that is about to be left out and may hold the bug."""
    is_code = syntax.parses(line) and snippet.is_code(line) and not re.match(r"\w+ ?= ?[-\d]", line)
    return is_code or bool(
        snippet.looks_like_code(re.sub("`[^`]+`", "", line)) or _BROKEN_CODE.search(line)
    )


def _end_of_statement(lines: list[str], start: int, tries: int) -> tuple[int | None, int]:
    for end in range(start + 1, min(start + _MAX_STATEMENT_LINES, len(lines)) + 1):
        later = (
            line for line in lines[end : end + _MAX_STATEMENT_LINES] if line[:1] not in ("", "#")
        )
        if not lines[end - 1] or _GOES_ON.match(next(later, "")):
            continue
        if (tries := tries - 1) < 0:
            break
        code = "\n".join(lines[start:end]).translate(snippet.TYPOGRAPHY)
        if syntax.parses(code):
            return end if snippet.is_code(code) else None, tries
    return None, tries
