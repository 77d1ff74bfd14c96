"""Pick out the wrong output that a report quotes, as far as the script could print it again."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from bugbook.triage import excerpts, syntax
from bugbook.triage.excerpts import Excerpt
from bugbook.verdict import printed

_VALUE = (
    r"(?:(?:tensor|array|torch\.[\w.]+|OrderedDict)\(|[(\[]+(?:[-\d\]]|tensor|True|False|nan|inf)"
    rf"|(?:{printed.NUMBER}|True|False|None|-?nan|-?inf|torch\.[a-z]+\d+)(?![\w.]))"
)
_ONLY_VALUES = re.compile(rf"\s*{_VALUE}")
_SAYS = r"(?:returns?|prints?|outputs?|gives?|got|get|results?|actual(?:ly)?|=>|->|>+)"
_COMMENT = re.compile(
    rf"(?is)\s*(?:.*?(?<!\w){_SAYS}(?: is| in)?[:\s]*|[\w ]{{1,20}}:\s+)??({_VALUE}.*)"
)
_IN_PROSE = re.compile(rf"(?i)\b{_SAYS}(?: is| in)?[:\s]+`+({_VALUE}[^`]*)`")
_LABEL = re.compile(r"\W*([A-Za-z][^:=(\[\n]{0,40})[:=]\s*(.*)", re.DOTALL)
_ANNOTATION = re.compile(r"(?<=[\]),]) +(<[-=]+|[-=]+> +[A-Za-z]+ |#|\u2190).*")
_WRONG = re.compile(r"(?i)wrong|incorrect|bug|should|expect(?!ed\W*$)|actual|got\b|!!")
_RIGHT = re.compile(r"(?i)\b(as expected|correct|ok|fine|works|good)\b|\(expected\)")
# These differ from run to run, or from machine to machine.
_VOLATILE = re.compile(
    r"(?i)\d+\.\d+\.\d+|version|\b(time|elapsed|took)\b|\d ?(ms|[uµn]s|s|sec\w*)\b"
    r"|\b(cuda|gpu|mps) (is )?available|^\s*(File \"|\$ |Process finished)"
)
_RANDOM = re.compile(
    r"rand(?!int|perm)|normal|uniform|[dD]ropout|nn\.(Linear|Conv|LSTM|GRU|RNN|Emb|Trans|Multi|Bil)"
    r"|\.r?sample\(|\.empty"
)
_RANDOM_INTEGERS = re.compile(r"randint|randperm|multinomial|bernoulli|arg(max|min|sort)|topk")
_NOT_A_NUMBER = re.compile(r"(?i)\b(True|False|None|nan|inf)\b")


@dataclass(frozen=True)
class QuotedOutput:
    text: str
    place: str
    unprinted: list[ast.stmt]  # the expressions that need a print() around them


def find(source: str, around: Sequence[Excerpt]) -> QuotedOutput | None:
    """Look in the report's blocks, and then in the script's comments."""
    tree = syntax.parse(source)
    return _in_blocks(tree, around) or _in_comments(tree, source)


def is_mentioned(excerpt: Excerpt) -> bool:
    """Whether prose names a value that was seen, as in "it returns `0.5`".

    Only English could tell whether that value is the wrong one, so it makes no claim.
    """
    values = _IN_PROSE.finditer(excerpt.text) if excerpt.kind == "prose" else ()
    return any(not excerpts.says_expected(excerpt.text[: value.start()]) for value in values)


@lru_cache(1)
def error_handlers(tree: ast.AST) -> int:
    """How many handlers let the script go on after an error."""
    handlers = (node for node in ast.walk(tree) if isinstance(node, ast.ExceptHandler))
    return sum(not re.search(r"raise|exit\(|Import|NotFound", ast.unparse(h)) for h in handlers)


def _prints(tree: ast.AST) -> list[ast.stmt]:
    found = (node for node in ast.walk(tree) if isinstance(node, ast.Expr))
    calls = (node for node in found if re.match(r"p?print\(", ast.unparse(node)))
    return sorted(calls, key=lambda node: node.lineno)


def _unprinted_end(tree: ast.Module) -> list[ast.stmt]:
    """The last expressions of a script that prints nothing. A prompt would show their values."""
    last = takewhile(lambda statement: isinstance(statement, ast.Expr), tree.body[::-1])
    with_values = [node for node in last if not ast.unparse(node).endswith("backward()")]
    return [] if _prints(tree) else with_values[::-1]


def _in_blocks(tree: ast.Module, around: Sequence[Excerpt]) -> QuotedOutput | None:
    unprinted = _unprinted_end(tree)
    if not (unprinted or _prints(tree)):
        return None
    if not error_handlers(tree) and any("Traceback (most" in excerpt.text for excerpt in around):
        return None  # what a script printed before it failed is not the failure
    lines: list[str] = []
    places = []
    for excerpt in around:
        found = list(_script_lines(excerpt, tree)) if excerpt.is_output else []
        # A line that the script's own code cannot account for may be the very fault.
        if found and all(found):
            lines += found
            places.append(excerpt.place)
    text = "\n".join(_repeatable(lines, tree))
    return QuotedOutput(text, " and ".join(places), unprinted) if text else None


@lru_cache(1)
def _literals(tree: ast.AST) -> set[tuple[str, ...]]:
    """The words of each line of each string in the script."""
    texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return {line.words for t in texts if isinstance(t, str) for line in printed.lines(t)} - {()}


def _script_lines(excerpt: Excerpt, tree: ast.Module) -> Iterator[str]:
    """The excerpt's lines that the script could print. A line that it could not comes as ""."""
    literals = _literals(tree)
    expected, caught = excerpt.is_expected, error_handlers(tree)
    for line in printed.lines(_ANNOTATION.sub("", excerpt.text)):
        words, label = f" {' '.join(line.words)} ", _LABEL.match(line.text)
        own = sum(len(part) for part in literals if f" {' '.join(part)} " in words)
        starts = any(line.words[: len(part)] == part for part in literals)
        is_own = line.words and (own >= len(line.words) or (starts and (caught or own > 1)))
        is_error = caught and re.match(r"[\w.]*(Error|Exception): ", line.text)
        mark = None  # what a short label, such as "Expected:", says of the lines from here on
        if not (is_own or is_error) and (label or not line.values) and len(line.words) < 5:
            mark = excerpts.says_expected(label[1] if label else line.text)
            expected = expected if mark is None else mark
        if expected or (_VOLATILE.search(line.text) and not is_error):
            continue
        if is_own or is_error:
            yield re.sub(r"(?i)(\bpid\D{1,8})\d+", rf"\1{printed.ANY_NUMBER}", line.text)
        elif value := _leading_value(label[2] if label and not caught else line.text, alone=True):
            yield value
        elif mark is None and not excerpts.says_only_output(line.text):
            yield ""


def _leading_value(text: str, *, alone: bool = False) -> str:
    """The value that `text` starts with, up to the first word outside its brackets.

    With `alone`, a bare number that words follow is prose, and gives "".
    """
    if not _ONLY_VALUES.match(text):
        return ""
    depth = 0
    for found in re.finditer(r"[(\[)\]#]|(?<![\w.])[A-Za-z]", text):
        if not depth and found[0] not in ")]" and not _ONLY_VALUES.match(text, found.start()):
            is_prose = (
                alone and found[0] != "#" and not text[: found.start()].rstrip().endswith(")")
            )
            return "" if is_prose else text[: found.start()].strip(" ,;\n-<")
        depth += (found[0] in "([") - (found[0] in ")]")
    return text.strip()


def _in_comments(tree: ast.Module, source: str) -> QuotedOutput | None:
    prints = _prints(tree)
    showing = {*prints, *(node for node in tree.body if isinstance(node, ast.Expr))}
    ends = {node.end_lineno: node for node in showing}
    code = source.split("\n")
    values: dict[ast.stmt, str] = {}
    remarks = []
    for comment in excerpts.comments(source):
        if not (node := ends.get(_line_commented_on(comment, code))):
            continue
        text = comment.text if "\n" in comment.text else re.split(r"(?<=[a-z])\. ", comment.text)[0]
        shown = list(filter(None, _script_lines(Excerpt("quote", text, ""), tree)))
        found = _COMMENT.match(comment.text)
        if len(shown) < 2 and found and not excerpts.says_expected(comment.text[: found.start(1)]):
            shown = [_leading_value(found[1])]
        if any(shown):
            values[node] = "\n".join(shown)
            remarks.append(comment.text)
        elif node in prints and excerpts.says_expected(comment.text):
            return None  # this is the wrong line, and its value is not given
    # Comments on the correct lines alone would match on every release.
    covers_the_end = not prints or any(node.lineno >= prints[-1].lineno for node in values)
    if not any(_WRONG.search(text) for text in remarks) and (
        not covers_the_end or all(_RIGHT.search(text) for text in remarks)
    ):
        return None
    printing = [f for f in tree.body if isinstance(f, ast.FunctionDef) and _prints(f)]
    calls = ("print(", "pprint(", *(f"{function.name}(" for function in printing))
    unprinted = [node for node in values if not ast.unparse(node).startswith(calls)]
    text = "\n".join(_repeatable(list(values.values()), tree))
    return QuotedOutput(text, "the script's comments", unprinted) if text else None


def _line_commented_on(comment: Excerpt, code: list[str]) -> int:
    """The comment's own line if that has code, and otherwise the line of code above it."""
    line = comment.line
    if code[line - 1].lstrip().startswith(("#", '"', "'")):
        line -= 1
    if line > 1 and not code[line - 1].strip():
        line -= 1
    return line


def _repeatable(lines: list[str], tree: ast.Module) -> list[str]:
    """Mask the random numbers. Gives no lines if what remains would match any run."""
    parsed = list(printed.lines("\n".join(lines)))
    branches = (
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Try | ast.If | ast.IfExp) and "__main__" not in ast.unparse(node)
    )
    conditional = set().union(*map(_literals, branches))
    shows_a_branch = any(line.words in conditional or "Error: " in line.text for line in parsed)
    if not (
        shows_a_branch or any(line.values for line in parsed)
    ):  # headings, which it always prints
        return []
    code = ast.unparse(tree)
    integers = _RANDOM_INTEGERS.search(code) and re.search("rand|multinomial|bernoulli", code)
    if "seed(" in code or not (integers or _RANDOM.search(code)):
        return lines

    def masked(number: re.Match[str]) -> str:
        drawn = not float(number[0]).is_integer() or (integers and "Size" not in number.string)
        return printed.ANY_NUMBER if drawn else number[0]

    kept = [
        line.text if line.is_message else re.sub(printed.NUMBER, masked, line.text)
        for line in parsed
    ]
    text = "\n".join(kept)
    distinctive = printed.ANY_NUMBER not in text or _NOT_A_NUMBER.search(text)
    return kept if distinctive or shows_a_branch else []
