"""Sort a report's Markdown into the blocks of its script, and the passages around them."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from markdown_it import MarkdownIt

from bugbook.core.errors import UsageError
from bugbook.triage import cell, completing, syntax, transcript, unfenced
from bugbook.triage.passages import Passage

_PYTHON = re.compile(r"i?py(thon)?[\d.]*|pycon|python-repl|(py)?torch", re.IGNORECASE)
_UNLABELLED = ("", "text", "txt", "plaintext", "code")
_IMPORTS_TORCH = re.compile(r"^(import|from) torch\b", re.MULTILINE)
_ARROW = re.compile(r"^(?:>+|[-=]>) ", re.MULTILINE)
_MAX_CHOICES = 20  # blocks among which to look for those that belong to the script


@dataclass
class Block:
    line: int
    whole: Passage
    fenced: bool = False
    code: str = ""
    changes: list[str] = field(default_factory=list)  # made to get the code

    @property
    def said(self) -> Passage:
        """All of it that is not code."""
        if not self.code:
            return self.whole
        return replace(self.whole, text=beside_the_code(self.whole.text, self.code), lead="")


def of(text: str) -> list[Block]:
    # Without HTML, so that a fence directly under <details> is still a fence.
    tokens = MarkdownIt("commonmark", {"html": False}).disable("inline").parse(text)
    blocks, lead, heading, text_lines = [], "", "", text.split("\n")
    for before, token in zip([None, *tokens], tokens, strict=False):
        line = token.map[0] + 1 if token.map else 0
        if token.type == "inline":
            is_heading = before is not None and before.type == "heading_open"
            before_it = lead
            lead, heading = ("", token.content) if is_heading else (token.content, heading)
            prose = Passage("prose", token.content, f"the text at line {line}", "", heading)
            blocks.append(Block(line, prose))
            if token.level and text_lines[line - 1].lstrip().startswith(">"):
                blocks.append(Block(line, replace(prose, kind="quote", lead=before_it)))
            blocks += (Block(line, quote) for quote in _in_backticks(prose, before_it))
        elif token.type in ("fence", "code_block"):
            label, content = _mended(token.info.strip(), token.content)
            quote = Passage("quote", content, f"the block at line {line}", lead, heading)
            blocks.append(block := Block(line, quote, token.type == "fence"))
            block.code, lead = _code_in(label, content, block.changes), ""
    return blocks


def with_unfenced_code(text: str, blocks: list[Block]) -> list[Block]:
    """The text read again, for code outside its fences. With stray code left over, nothing."""
    found = [block for block in blocks if block.fenced]
    lines = text.split("\n")
    for block in found:
        for number in range(block.line - 1, block.line + block.whole.text.count("\n") + 1):
            lines[number : number + 1] = [""]
    for line, run, is_code in unfenced.split("\n".join(lines)):
        passage = Passage("prose", run, f"the text at line {line}")
        if is_code:
            found.append(block := Block(line, passage))
            block.code = cell.to_python(run, block.changes)
        elif any(map(unfenced.may_be_code, run.split("\n"))):
            return []
        else:
            found += _sections(line, run)
    return sorted(found, key=lambda block: block.line)


def drop_strays(blocks: list[Block]) -> None:
    """Leave out broken blocks, such as quotes of torch's source, beside a script that is whole."""
    with_code = [block for block in blocks if block.code]
    if not 1 < len(with_code) <= _MAX_CHOICES or _is_whole(with_code):
        return
    scripts = (b for b in with_code if _IMPORTS_TORCH.search(b.code) and _is_whole([b]))
    if not (first := next(scripts, None)):
        return
    assigned = (node for node in syntax.parse(first.code).body if isinstance(node, ast.Assign))
    variables = {ast.unparse(node.targets[0]) for node in assigned}
    kept = [first]
    for block in with_code:
        if block.line > first.line and _is_whole([*kept, block]):
            kept.append(block)
        elif block.line < first.line or (
            block is not first and variables.isdisjoint(re.findall(r"\w+", block.code))
        ):  # one that goes on with the script's variables may be where it fails
            block.code = ""


def code_and_changes(blocks: list[Block], changes: list[str]) -> Iterator[str]:
    taken = [block for block in blocks if block.code]
    if any(block.whole.kind == "prose" for block in taken):
        changes.append(f"Took the code from among the prose, in the {_at(taken)}.")
    else:
        changes.append(f"Took the code from the Markdown's {_at(taken)}.")
    quotes = [b for b in blocks if not b.code and b.whole.place.startswith("the block")]
    if quotes:
        changes.append(f"Left out the {_at(quotes)}: not part of the script.")
    for block in taken:
        changes += block.changes
        yield block.code


def piece(text: str, changes: list[str]) -> str:
    if not syntax.parses(text) and transcript.is_transcript(text):
        return transcript.to_python(text, changes)
    return cell.with_output_as_comments(cell.to_python(text, changes), changes)


def beside_the_code(text: str, code: str) -> str:
    if _marks_output(text):
        return ""
    if transcript.is_transcript(text) and not syntax.parses(text):
        return transcript.shown(text)
    taken = {line.strip().removeprefix("# ").strip() for line in code.split("\n")}
    taken |= {line.strip() for line in code.split("\n")}
    lines = cell.unpadded(text).split("\n")
    return "\n".join(line for line in lines if line.translate(cell.TYPOGRAPHY).strip() not in taken)


def _at(blocks: list[Block]) -> str:
    lines = ", ".join(str(block.line) for block in blocks)
    return f"blocks at lines {lines}" if len(blocks) > 1 else f"block at line {lines}"


def _is_whole(blocks: list[Block]) -> bool:
    try:
        completing.check(
            completing.completed("\n\n".join(b.code for b in blocks) + "\n", "", []), ""
        )
    except UsageError:
        return False
    return True


def _mended(label: str, text: str) -> tuple[str, str]:
    if cell.resembles_code(label):  # the code began on the fence's own line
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
    code = piece(_ARROW.sub("# ", text) if _marks_output(text) else text, changes)
    if syntax.parses(code):
        return code if cell.is_code(code) else ""
    if above := _above_its_output(code):
        changes.append("Left out the output that was pasted below the script.")
        return above
    return code if cell.resembles_code(code) else ""


def _sections(line: int, run: str) -> Iterator[Block]:
    """Each as prose and as a quote, since with no fences their forms are the same."""
    for part in re.split(r"(?m)^(?=#+ )", run):
        heading = part.partition("\n")[0] if part.startswith("#") else ""
        prose = Passage("prose", part, f"the text at line {line}", heading=heading)
        yield Block(line, prose)
        yield Block(line, replace(prose, kind="quote", text=re.sub(r"(?m)^ *`+|`+ *$", "", part)))
        line += part.count("\n")


def _in_backticks(prose: Passage, lead: str) -> Iterator[Passage]:
    """Runs of lines that are each one span of inline code."""
    for run in re.finditer(r"(?m)(?:^`+[^`\n]+`+\.? *(?:\n|$))+", prose.text):
        text = re.sub(r"(?m)^`+|`+\.? *$", "", run[0])
        yield replace(prose, kind="quote", text=text, lead=prose.text[: run.start()] or lead)


def _marks_output(text: str) -> bool:
    """Some put a prompt before each line of output, and none before the code."""
    marked = [_ARROW.sub("", line) for line in text.split("\n") if _ARROW.match(line)]
    return bool(marked and _IMPORTS_TORCH.search(text)) and not any(
        cell.is_code(line) or (line.isidentifier() and line not in ("True", "False", "nan"))
        for line in marked
    )


def _above_its_output(code: str) -> str:
    lines = code.split("\n")
    try:
        syntax.parse(code)
    except syntax.UNPARSABLE as error:
        cut = (getattr(error, "lineno", None) or 1) - 1
        above = "\n".join(lines[:cut])
        has_code = any(unfenced.may_be_code(line.strip()) for line in lines[cut:])
        if _IMPORTS_TORCH.search(above) and syntax.parses(above) and not has_code:
            return above
    return ""
