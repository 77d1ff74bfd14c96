"""Compare what a script printed with the output that a report quotes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

ANY_NUMBER = "<n>"  # stands for a finite number that differs from run to run
NUMBER = r"(?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TOKEN = re.compile(
    rf"(?P<value>{NUMBER}|{ANY_NUMBER}|-?\b(?i:nan|inf)j?\b|\b(?:True|False|None|grad_fn)\b"
    r"|\b(?:b?float|u?int|complex)\d\w*|(?<=device=')\w+)|(?P<call>[A-Za-z_][\w.]*(?=\())"
    r"|(?P<word>[^\W\d]\w*)|(?P<open>[(\[{])|(?P<close>[)\]}])"
)
_INCIDENTAL = re.compile(r"\[rank\d+\]:|(?<=[a-z]):\d+(?=')|(?<=grad_fn)=<[^>]*>|\b0x[\da-f]+")
_MESSAGE_WORDS = 6  # a line with so many is a message, which may be printed after any label
_MAX_LINES = 200  # of one value


@dataclass(frozen=True)
class Line:
    """A line of output, or the several that one tensor takes."""

    text: str
    words: tuple[str, ...]  # outside all brackets
    values: tuple[str, ...]
    form: str  # the brackets of its tensors, and whether each number has a point

    @property
    def is_message(self) -> bool:
        return len(self.words) >= _MESSAGE_WORDS

    @property
    def is_yes_or_no(self) -> bool:
        return self.values in (("True",), ("False",))


def lines(text: str) -> Iterator[Line]:
    """Split output into lines, keeping together those that one pair of brackets spans."""
    held: list[str] = []
    depth = 0
    for line in text.split("\n"):
        if held and (not depth or len(held) > _MAX_LINES or line[:1].isalpha()):
            yield _line("\n".join(held))
            held, depth = [], 0
        if line.strip():
            held.append(line.rstrip())
            depth = max(0, depth + sum(map(line.count, "([")) - sum(map(line.count, ")]")))
    if held:
        yield _line("\n".join(held))


def shows(quoted: str, printed: str) -> bool:
    """Whether every quoted line was printed."""
    seen, wanted = list(lines(printed)), sorted(lines(quoted), key=lambda line: line.words)
    for words, same_words in groupby(wanted, lambda line: line.words):
        group = list(same_words)
        alike = [line for line in seen if (_has_label(line, group[0]) if words else line.values)]
        if not _in_order(group, alike):
            return False
    return bool(wanted)


def _line(text: str) -> Line:
    words, values, form, depth = [], [], "", 0
    for token in _TOKEN.finditer(_INCIDENTAL.sub("", text)):
        depth = max(0, depth + bool(token["open"]) - bool(token["close"]))
        if token["value"]:
            values.append(token[0])
            form += "i" if token[0].lstrip("-").isdigit() else "f"
        elif token["word"] and not depth and not re.fullmatch(r"\w+Error|j|torch", token[0]):
            words.append(token[0].lower())
        elif depth and token[0] in "[]":
            form += token[0]
    return Line(text, tuple(words), tuple(values), form if "tensor(" in text else "")


def _has_label(seen: Line, quoted: Line) -> bool:
    if quoted.is_message:
        return " ".join(quoted.words[: 2 * _MESSAGE_WORDS]) in " ".join(seen.words)
    return seen.words == quoted.words


def _in_order(wanted: Sequence[Line], seen: Sequence[Line]) -> bool:
    left = seen if "rank" in wanted[0].words else iter(seen)  # ranks print in any order
    if not all(any(_same(line, other) for other in left) for line in wanted):
        return False
    # Among several answers, nothing says which one a bare True or False was.
    answers = [line.values for line in seen if line.is_yes_or_no]
    unsure = all(line.is_yes_or_no for line in wanted) and len(answers) > len(wanted)
    return not (unsure and len(set(answers)) > 1)


def _same(quoted: Line, seen: Line) -> bool:
    if quoted.is_message and len(quoted.values) != len(seen.values):
        return not any(value in ("True", "False") for value in quoted.values)
    if quoted.form and seen.form and ANY_NUMBER not in quoted.text and quoted.form != seen.form:
        return False
    values = seen.values
    if not quoted.form and seen.form:  # a number that was typed without its tensor
        values = tuple(v for v in values if not re.match(r"grad_fn|cuda|[a-z]+\d", v))
    return len(quoted.values) == len(values) and all(map(_same_value, quoted.values, values))


def _same_value(quoted: str, seen: str) -> bool:
    if not re.fullmatch(NUMBER, seen):
        return quoted.lower() == seen.lower()
    if not re.fullmatch(NUMBER, quoted):
        return quoted == ANY_NUMBER
    return repr(float(quoted)) == repr(float(seen))  # which tells -0.0 from 0.0
