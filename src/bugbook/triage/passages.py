"""What a report says around its code: prose, quoted blocks and comments."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from bugbook.triage import syntax

_EXPECTED = r"expect\w*|should|ought|correct\w*|desired|supposed|workaround|ideally|after the fix"
_OBSERVED = r"see|get|got|actual\w*|observ\w+|current\w*|incorrect\w*|wrong|unexpected\w*|bug"
_MARK = re.compile(rf"(?i)\b(?:(?P<expected>(?<!as )(?:{_EXPECTED}))|{_OBSERVED})\b")
_TURN = re.compile(
    r"(?i)\b(?:but|however|instead(?! of)|whereas)\b|[,;] (?=got|get|actual)|[.!?]\s+(?=\w)"
)
# Any other word may say that a block is from another release, device or library.
_PLAIN = re.compile(
    rf"(?i){_OBSERVED}|(output|result|print|give|return|produce|yield|show|log|value)(s|ed|d)?"
    r"|the|this|that|it|i|we|you|my|a|an|is|are|was|will|of|in|as|and|which|here|what|when|run\w*"
    r"|following|follows|above|below|code|script|snippet|example|program|behaviou?r|console|stdout"
)
_FORM = re.compile(r"(?i)^\W*(describe the bug|bug|(issue )?description|summary|to reproduce)\W*$")
_ENVIRONMENT = re.compile(r"(?i)\W*(versions?|environment|system info\w*)\W*$")


@dataclass(frozen=True)
class Passage:
    kind: Literal["prose", "quote", "comment"]
    text: str
    place: str  # such as "the block at line 12"
    lead: str = ""  # the sentence that introduces it
    heading: str = ""
    line: int = 0  # of a comment, in the script

    @property
    def is_environment(self) -> bool:
        return bool(_ENVIRONMENT.match(self.heading)) or "Is debug build:" in self.text

    @property
    def is_the_output(self) -> bool:
        """Whether it is a quote that is introduced as nothing but what the script prints."""
        return self.kind == "quote" and names_the_output(_TURN.split(self.lead.strip()[-500:])[-1])

    @property
    def is_wished_for(self) -> bool:
        """Whether it shows what should have happened, and not what did."""
        said = wishes(self.lead)
        return bool(wishes(self.heading) if said is None else said)


def names_the_output(words: str) -> bool:
    return all(map(_PLAIN.fullmatch, re.findall(r"[^\W_]+", words)))


def wishes(lead: str) -> bool | None:
    """Whether these words introduce what is expected or what was seen, if they say."""
    clauses = _TURN.split(lead.strip()[-500:])
    if found := _MARK.search(clauses[-1]):
        return bool(found["expected"])
    return False if len(clauses) > 1 else None


def title_and_prose(said: Sequence[Passage]) -> tuple[str, list[str]]:
    """The heading that a report begins with, unless it is a form's, and its paragraphs."""
    prose = [p for p in said if p.kind == "prose" and not p.is_environment]
    paragraphs = [p.text.strip() for p in prose if p.text != p.heading]
    first = prose[0].heading if prose and said[0] is prose[0] else ""
    title = "" if _FORM.search(first) else "".join(filter(str.isprintable, first.strip("# ")))
    return title, paragraphs


def comments(source: str) -> Iterator[Passage]:
    """Each comment beside code, each run of comment lines, and each string that stands alone."""
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    found = [token for token in tokens if token.type == tokenize.COMMENT]
    starts: dict[int, int] = {}
    for token in found:
        line, alone = token.start[0], token.line.lstrip().startswith("#")
        starts[line] = starts.get(line - 1, line) if alone else line
    for start, run in groupby(found, lambda token: starts[token.start[0]]):
        text = "\n".join(token.string.lstrip("#").removeprefix(" ") for token in run)
        yield Passage("comment", text, "a comment in the script", line=start)
    for node in syntax.parse(source).body:
        match node:
            case ast.Expr(ast.Constant(str(text))):
                yield Passage("comment", text.strip(), "a string in the script", line=node.lineno)
