"""Turn one piece of pasted code, as IPython would accept it, into plain Python."""

import ast
import re
import textwrap
import warnings
from contextlib import suppress

from IPython.core.inputtransformer2 import TransformerManager

from bugbook.core.errors import UsageError
from bugbook.triage import syntax

MAX_MAGICS = 100  # IPython reads the whole block again for each

# Where Python's or IPython's report of an error begins.
TRACEBACK = re.compile(
    r"^[^\S\n]*(?:(?:-{20,}\s*)?(?:\w+ +)?Traceback \(most recent call last\)"
    r'|File "[^"]+", line \d|Cell In ?\[\d+\], line \d)',
    re.MULTILINE,
)
_ERROR_LINE = re.compile(r"^(?:\w+\.)*[A-Z]\w*(?:Error|Exception)(?::|$)", re.MULTILINE)
_SHORT_ERROR = re.compile(r"\n[A-Z]\w*Error(: \w+)?\s*\Z")  # which parses
_COMMAND = re.compile(r"^(?:\$ |(?:pip3?|conda|uv) install |python[\d.]* [-\w]).*\n?", re.MULTILINE)
_CODE = re.compile(
    r"^[^\S\n]*(?:import [\w.]+(?: as \w+| *[,;#].*)? *$|from [\w.]+ import "
    r"|(?:def|class) \w+ *[(:]|for [\w, ]+ in \S+$|(?:for|if|while|with) .*:$|assert "
    r"|[\w.]+ *[-+*/]?= *(?!tensor|array)[\w.]+[(\[]|print\(|torch\.(?!Size)[\w.]+\()",
    re.MULTILINE,
)
# Web pages pad with these. Python takes none of them for a space.
_PADDING = {0xA0: " ", 0x2007: " ", 0x202F: " ", 0x200B: "", 0xFEFF: ""}
TYPOGRAPHY = {0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"', 0x2013: "-", 0x2212: "-"}
_RUN_THEIR_CODE = ("time", "capture", "prun", "memit", "writefile", "python", "python3")
_A_VALUE = re.compile(r"^(tensor|array)\(", re.MULTILINE)
_PRINTED = ("tensor", "array", "device", "torch.Size", "OrderedDict")


def unpadded(text: str) -> str:
    """Without the indentation and the odd spaces that terminals and web pages add."""
    lines = text.translate(_PADDING).split("\n")
    return textwrap.dedent("\n".join(line.rstrip() for line in lines)).strip("\n")


def looks_like_code(text: str) -> bool:
    """Whether text that does not parse is a broken script, and not prose or output."""
    return _CODE.search(TRACEBACK.split(text)[0]) is not None


def to_python(text: str, changes: list[str]) -> str:
    """Remove padding, shell commands, errors and magics. What is left may still not parse."""
    if not syntax.parses(text) and not syntax.parses(text := _without_padding(text, changes)):
        text = _with_plain_quotes(_without_shell(text, changes), changes)
        if len(re.findall(r"^[^\S\n]*[%!]", text, re.MULTILINE)) > MAX_MAGICS:
            raise UsageError(f"the code is over the limit of {MAX_MAGICS} magics in one block.")
        with suppress(RuntimeError, *syntax.UNPARSABLE), warnings.catch_warnings(action="ignore"):
            text = TransformerManager().transform_cell(text)
    elif found := _SHORT_ERROR.search(text):
        text = text[: found.start()]
        changes.append("Left out a pasted error message.")
    if "get_ipython()" in text and syntax.parses(text):
        text = _without_magics(text, changes)
    return text.strip("\n")


def _without_padding(text: str, changes: list[str]) -> str:
    if syntax.parses(plain := unpadded(text)):
        changes.append("Removed padding.")
    return plain


def _with_plain_quotes(text: str, changes: list[str]) -> str:
    if syntax.parses(text) or not syntax.parses(plain := text.translate(TYPOGRAPHY)):
        return text
    changes.append("Made the curly quotes and the dashes plain.")
    return plain


def _without_shell(text: str, changes: list[str]) -> str:
    """Drop the commands around a script, and the error that was pasted below it."""
    for pattern in (TRACEBACK, _ERROR_LINE):
        if found := pattern.search(text):
            text = text[: found.start()]
            changes.append("Left out a pasted error message and what followed it.")
    changes += map(_left_out, _COMMAND.findall(text))
    return _COMMAND.sub("", text)


def _left_out(command: str) -> str:
    """Name a dropped command by its first words only, since the rest may be a secret."""
    return f"Left out the command: {' '.join(command.removeprefix('$').split()[:2])}"


def _without_magics(source: str, changes: list[str]) -> str:
    replacements: dict[ast.stmt, str] = {}
    for block in syntax.blocks(tree := syntax.parse(source)):
        for statement in block:
            call = statement.value if isinstance(statement, ast.Expr | ast.Assign) else None
            if isinstance(call, ast.Call) and ast.unparse(call).startswith("get_ipython()."):
                code = _magic_as_python(call, changes)
                if code and isinstance(statement, ast.Assign):
                    code = f"{ast.unparse(statement.targets[0])} = {code}"
                replacements[statement] = code
        if block is not tree.body and all(replacements.get(node) == "" for node in block):
            replacements[block[0]] = "pass"
    return syntax.rewrite(source, replacements)


def _magic_as_python(call: ast.Call, changes: list[str]) -> str:
    words = [str(getattr(argument, "value", "")) for argument in call.args]
    name, line, body = [*words, "", "", ""][:3]
    kind = getattr(call.func, "attr", "")
    if kind not in ("run_line_magic", "run_cell_magic"):
        changes.append(_left_out(f"!{name}"))
        return ""
    magic = f"%%{name}" if kind == "run_cell_magic" else f"%{name}"
    if name in _RUN_THEIR_CODE and (body or syntax.parses(line)):
        changes.append(f"Removed {magic} and kept its code.")
        return to_python(body or line, changes)
    if name in ("env", "set_env") and (setting := re.fullmatch(r"(\w+)[= ]+(.*)", line)):
        changes.append(f"Turned {magic} {setting[1]} into os.environ.")
        return f"os.environ[{setting[1]!r}] = {setting[2]!r}"
    changes.append(f"Left out the magic: {magic} {line}".strip())
    return ""


def with_output_as_comments(code: str, changes: list[str]) -> str:
    """Comment out printed tensors among the code, which parse but would fail as undefined names."""
    if (
        not _A_VALUE.search(code)
        or not syntax.parses(code)
        or re.search(r"import .*(\*|\b(tensor|array)\b)", code)
    ):
        return code
    body = syntax.parse(code).body
    if not any(map(_does_something, body)):
        return code
    lines = code.split("\n")
    values = [node for node in body if _A_VALUE.match(lines[node.lineno - 1])]
    for node in values:
        if not (node.col_offset or _does_something(node)):
            for number in range(node.lineno - 1, node.end_lineno or 0):
                lines[number] = f"# {lines[number]}"
            changes.append("Made comments of the output among the code.")
    return "\n".join(lines)


def is_code(text: str) -> bool:
    """Whether it is code and not output. Printed values such as `tensor([1.])` parse too."""
    if not syntax.parses(text):
        return looks_like_code(text) or text.rstrip().endswith(":")
    return any(map(_does_something, syntax.parse(text).body))


def _does_something(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.AnnAssign):
        return statement.value is not None
    if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call):
        return ast.unparse(statement.value.func) not in ("tensor", "array")
    if isinstance(statement, ast.Expr):
        calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
        return any(ast.unparse(call.func) not in _PRINTED for call in calls)
    return True
