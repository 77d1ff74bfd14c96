"""Pick out the wrong output that a report quotes, as far as the script could print it again."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from bugbook.triage import passages, syntax
from bugbook.triage.passages import Passage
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
_TELLING = re.compile(r"(?i)\b(True|False|None|nan|inf)\b")


@dataclass(frozen=True)
class Quoted:
    output: str
    place: str
    source: str  # the script, which now prints the values that were quoted


def find(source: str, said: Sequence[Passage]) -> Quoted | None:
    tree = syntax.parse(source)
    for read in (_in_blocks, _in_comments, _in_prose):
        lines, place, silent = read(tree, source, said)
        if output := "\n".join(_steady(lines, tree)):
            shown = {node: f"print({ast.get_source_segment(source, node)})" for node in silent}
            return Quoted(output, place, syntax.rewrite(source, shown))
    return None


@lru_cache(1)
def catches(tree: ast.AST) -> int:
    """How many handlers let the script go on after an error."""
    handlers = (node for node in ast.walk(tree) if isinstance(node, ast.ExceptHandler))
    return sum(not re.search(r"raise|exit\(|Import|NotFound", ast.unparse(h)) for h in handlers)


# The quoted lines, where they are, and the expressions that need a print() around them.
_Found = tuple[list[str], str, list[ast.stmt]]


def _prints(tree: ast.AST) -> list[ast.stmt]:
    found = (node for node in ast.walk(tree) if isinstance(node, ast.Expr))
    calls = (node for node in found if re.match(r"p?print\(", ast.unparse(node)))
    return sorted(calls, key=lambda node: node.lineno)


def _silent_end(tree: ast.Module) -> list[ast.stmt]:
    """The last expressions, whose values a prompt would have shown."""
    last = takewhile(lambda statement: isinstance(statement, ast.Expr), tree.body[::-1])
    with_values = [node for node in last if not ast.unparse(node).endswith("backward()")]
    return [] if _prints(tree) else with_values[::-1]


def _in_blocks(tree: ast.Module, source: str, said: Sequence[Passage]) -> _Found:
    silent = _silent_end(tree)
    lines: list[str] = []
    places = []
    # What a script printed before it failed is not the failure.
    cut_off = not catches(tree) and any("Traceback (most" in passage.text for passage in said)
    for passage in said if (_prints(tree) or silent) and not cut_off else ():
        found = list(_printable(passage, tree)) if passage.is_the_output else []
        # A line that the script's own code cannot account for may be the very fault.
        if found and all(found):
            lines += found
            places.append(passage.place)
    return lines, " and ".join(places), silent


@lru_cache(1)
def _literals(tree: ast.AST) -> set[tuple[str, ...]]:
    """The words of each line of each string."""
    texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return {line.words for t in texts if isinstance(t, str) for line in printed.lines(t)} - {()}


def _printable(passage: Passage, tree: ast.Module) -> Iterator[str]:
    """The lines that the script printed, with "" for each that is neither that nor a label."""
    literals = _literals(tree)
    wished_for, caught = passage.is_wished_for, catches(tree)
    for line in printed.lines(_ANNOTATION.sub("", passage.text)):
        words, label = f" {' '.join(line.words)} ", _LABEL.match(line.text)
        own = sum(len(part) for part in literals if f" {' '.join(part)} " in words)
        starts = any(line.words[: len(part)] == part for part in literals)
        is_own = line.words and (own >= len(line.words) or (starts and (caught or own > 1)))
        is_error = caught and re.match(r"[\w.]*(Error|Exception): ", line.text)
        mark = None
        if not (is_own or is_error) and (label or not line.values):
            mark = (
                passages.wishes(label[1] if label else line.text) if len(line.words) < 5 else None
            )
            wished_for = wished_for if mark is None else mark
        if wished_for or (_VOLATILE.search(line.text) and not is_error):
            continue
        if is_own or is_error:
            yield re.sub(r"(?i)(\bpid\D{1,8})\d+", rf"\1{printed.ANY_NUMBER}", line.text)
        elif value := _value_at_the_start(label[2] if label and not caught else line.text, True):
            yield value
        elif mark is None and not passages.names_the_output(line.text):
            yield ""


def _value_at_the_start(text: str, alone: bool = False) -> str:
    """Up to the first word outside its brackets."""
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


def _in_comments(tree: ast.Module, source: str, said: Sequence[Passage]) -> _Found:
    prints = _prints(tree)
    showing = {*prints, *(node for node in tree.body if isinstance(node, ast.Expr))}
    ends = {node.end_lineno: node for node in showing}
    code = source.split("\n")
    values: dict[ast.stmt, str] = {}
    remarks = []
    for comment in passages.comments(source):
        above = comment.line - code[comment.line - 1].lstrip().startswith(("#", '"', "'"))
        above -= above > 1 and not code[above - 1].strip()
        if not (node := ends.get(above)):
            continue
        text = comment.text if "\n" in comment.text else re.split(r"(?<=[a-z])\. ", comment.text)[0]
        shown = list(filter(None, _printable(Passage("quote", text, ""), tree)))
        found = _COMMENT.match(comment.text)
        if len(shown) < 2 and found and not passages.wishes(comment.text[: found.start(1)]):
            shown = [_value_at_the_start(found[1])]
        if any(shown):
            values[node] = "\n".join(shown)
            remarks.append(comment.text)
        elif node in prints and passages.wishes(comment.text):
            return [], "", []  # this is the wrong line, and its value is not given
    # Comments on the correct lines alone would match on every release.
    covers_the_end = not prints or any(node.lineno >= prints[-1].lineno for node in values)
    if not any(_WRONG.search(text) for text in remarks) and (
        not covers_the_end or all(_RIGHT.search(text) for text in remarks)
    ):
        return [], "", []
    printing = [f for f in tree.body if isinstance(f, ast.FunctionDef) and _prints(f)]
    calls = ("print(", "pprint(", *(f"{function.name}(" for function in printing))
    silent = [node for node in values if not ast.unparse(node).startswith(calls)]
    return list(values.values()), "the script's comments", silent


def _in_prose(tree: ast.Module, source: str, said: Sequence[Passage]) -> _Found:
    silent = _silent_end(tree)
    found = {
        value[1]: passage.place
        for passage in said
        if passage.kind == "prose" and not passage.is_wished_for
        for value in _IN_PROSE.finditer(passage.text)
        if not passages.wishes(passage.text[: value.start()])
    }
    # Prose names values in any order, so only one value of one print is beyond doubt.
    if len(found) != 1 or len(_prints(tree) + silent) != 1:
        return [], "", []
    return list(found), next(iter(found.values())), silent


def _steady(lines: list[str], tree: ast.Module) -> list[str]:
    """The lines with their random numbers masked, or none if that leaves nothing to tell by."""
    parsed = list(printed.lines("\n".join(lines)))
    branches = (
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Try | ast.If | ast.IfExp) and "__main__" not in ast.unparse(node)
    )
    conditional = set().union(*map(_literals, branches))
    decides = any(line.words in conditional or "Error: " in line.text for line in parsed)
    if not (decides or any(line.values for line in parsed)):  # headings, which it always prints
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
    telling = printed.ANY_NUMBER not in text or _TELLING.search(text)
    return kept if telling or decides else []
