"""Find the names that source reads, and keep a script's own names apart from the operator's."""

import ast
import builtins
import re
import symtable
from collections.abc import Iterator

from bugbook.hunt.cases.literals import NoSource


def names_read(source: str) -> Iterator[str]:
    """The names that `source` takes from outside itself."""
    try:
        tables = [symtable.symtable(source, "<operator>", "exec")]
    except SyntaxError as error:  # a nonlocal statement, say
        raise NoSource(f"its source does not stand alone: {error.msg}") from error
    for table in tables:
        tables += table.get_children()
        # In a class body, `f = staticmethod(f)` reads the outer f.
        in_class = isinstance(table, symtable.Class)
        for symbol in table.get_symbols():
            if symbol.is_referenced() and (in_class or symbol.is_global()):
                yield symbol.get_name()


def apart(lines: str, definitions: str) -> str:
    """`lines`, with another name for each of its globals that `definitions` has taken."""
    theirs = _globals(definitions, imports=True)
    # The operator's expression stands where its arguments are in scope.
    ours = _globals(lines, imports=False) | set(re.findall(r"\barg\d+\b", lines))
    renames = {name: f"builtins.{name}" for name in theirs if hasattr(builtins, name)}
    for name in ours & theirs:
        renames[name] = f"{name}_"
        while renames[name] in ours | theirs:
            renames[name] += "_"
    tree, changed = ast.parse(lines), set()
    for node in ast.walk(tree):
        key = {ast.Name: "id", ast.arg: "arg", ast.FunctionDef: "name"}.get(type(node), "")
        if (name := getattr(node, key, "")) in renames:
            setattr(node, key, renames[name])
            changed.add(name)
    if not changed:
        return lines
    return f"import builtins\n{ast.unparse(tree)}" if changed - ours else ast.unparse(tree)


def _globals(source: str, imports: bool) -> set[str]:
    return {
        symbol.get_name()
        for symbol in symtable.symtable(source, "<script>", "exec").get_symbols()
        if symbol.is_assigned() or (imports and symbol.is_imported())
    }
