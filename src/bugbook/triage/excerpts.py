"""The parts of a report that are not code: its prose, its quoted blocks and its comments."""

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
_EXPECTED_OR_OBSERVED = re.compile(
    rf"(?i)\b(?:(?P<expected>(?<!as )(?:{_EXPECTED}))|{_OBSERVED})\b"
)
_CLAUSE_END = re.compile(
    r"(?i)\b(?:but|however|instead(?! of)|whereas)\b|[,;] (?=got|get|actual)|[.!?]\s+(?=\w)"
)
# Any other word may say that a block is from another release, device or library.
_NEUTRAL_WORD = re.compile(
    rf"(?i){_OBSERVED}|(output|result|print|give|return|produce|yield|show|log|value)(s|ed|d)?"
    r"|the|this|that|it|i|we|you|my|a|an|is|are|was|will|of|in|as|and|which|here|what|when|run\w*"
    r"|following|follows|above|below|code|script|snippet|example|program|behaviou?r|console|stdout"
)
_FORM_HEADING = re.compile(
    r"(?i)^\W*(describe the bug|bug|(issue )?description|summary|to reproduce)\W*$"
)
_ENVIRONMENT = re.compile(r"(?i)\W*(versions?|environment|system info\w*)\W*$")


@dataclass(frozen=True)
class Excerpt:
    kind: Literal["prose", "quote", "comment"]
    text: str
    place: str  # such as "the block at line 12"
    intro: str = ""  # the sentence that introduces it
    heading: str = ""
    line: int = 0  # of a comment, in the script

    @property
    def is_environment(self) -> bool:
        """Whether it is the list of versions that ends most reports."""
        return bool(_ENVIRONMENT.match(self.heading)) or "Is debug build:" in self.text

    @property
    def is_output(self) -> bool:
        """Whether it is a quote, introduced as what the script prints and as nothing more."""
        return self.kind == "quote" and says_only_output(_clauses(self.intro)[-1])

    @property
    def is_expected(self) -> bool:
        """Whether it shows what should have happened, and not what did."""
        expected = says_expected(self.intro)
        return bool(says_expected(self.heading) if expected is None else expected)


def says_only_output(words: str) -> bool:
    """Whether the words say no more than "this prints" does."""
    return all(map(_NEUTRAL_WORD.fullmatch, re.findall(r"[^\W_]+", words)))


def says_expected(intro: str) -> bool | None:
    """True if the words introduce what was expected, False if what was seen, and else None."""
    clauses = _clauses(intro)
    if found := _EXPECTED_OR_OBSERVED.search(clauses[-1]):
        return bool(found["expected"])
    return False if len(clauses) > 1 else None


def title_and_prose(excerpts: Sequence[Excerpt]) -> tuple[str, list[str]]:
    """The heading that a report begins with, unless it is a form's, and its paragraphs."""
    prose = [e for e in excerpts if e.kind == "prose" and not e.is_environment]
    paragraphs = [e.text.strip() for e in prose if e.text != e.heading]
    first = prose[0].heading if prose and excerpts[0] is prose[0] else ""
    title = (
        "" if _FORM_HEADING.search(first) else "".join(filter(str.isprintable, first.strip("# ")))
    )
    return title, paragraphs


def comments(source: str) -> Iterator[Excerpt]:
    """Each comment beside code, each run of comment lines, and each string that stands alone."""
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    found = [token for token in tokens if token.type == tokenize.COMMENT]
    starts: dict[int, int] = {}
    for token in found:
        line, alone = token.start[0], token.line.lstrip().startswith("#")
        starts[line] = starts.get(line - 1, line) if alone else line
    for start, run in groupby(found, lambda token: starts[token.start[0]]):
        text = "\n".join(token.string.lstrip("#").removeprefix(" ") for token in run)
        yield Excerpt("comment", text, "a comment in the script", line=start)
    for node in syntax.parse(source).body:
        match node:
            case ast.Expr(ast.Constant(str(text))):
                yield Excerpt("comment", text.strip(), "a string in the script", line=node.lineno)


def _clauses(words: str) -> list[str]:
    return _CLAUSE_END.split(words.strip()[-500:])
