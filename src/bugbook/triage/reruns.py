"""Change a script for another run: on the CPU, with less compiling, or watching its memory."""

import ast
import re
from dataclasses import replace
from pathlib import Path

from bugbook.catalog.targets import Target, code_of
from bugbook.triage import injected, syntax

_MODULE = "_bugbook_injected"
_DEVICE = re.compile(r"(cuda|mps|xpu|npu|hpu)(:\d*)?")
# Each does less of torch.compile's work than the one before it.
STAGES = ("aot_eager", "eager", "without_compiling")


def compiles(target: Target) -> bool:
    """Whether it calls torch.compile in its own process, where `at_stage` can replace that."""
    code = code_of(target.source)
    return bool(re.search(r"torch\.compile\b|(?<!re)\.compile\(", code)) and "spawn" not in code


def at_stage(target: Target, stage: str) -> Target:
    return replace(_with_injected(target), replaces={"torch.compile": f"{_MODULE}:{stage}"})


def watching_memory(target: Target) -> Target:
    """Have its outermost loops note the memory in use at each step."""
    tree = _WatchLoops().visit(syntax.parse(target.source))
    return replace(_with_injected(target), source=ast.unparse(ast.fix_missing_locations(tree)))


def on_the_cpu(target: Target) -> Target | None:
    """Put the CPU in the place of every other device. None if it names no other."""
    source = ast.unparse(_ToCpu().visit(syntax.parse(target.source)))
    if source == ast.unparse(syntax.parse(target.source)):
        return None
    return replace(target, source=source)


def _with_injected(target: Target) -> Target:
    name = str(Path(target.bundle.folder, f"{_MODULE}.py"))
    files = {**target.bundle.files, name: Path(injected.__file__).read_bytes()}
    return replace(target, bundle=replace(target.bundle, files=files))


def _expression(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


class _WatchLoops(ast.NodeTransformer):
    def visit_For(self, node: ast.For) -> ast.For:
        items = ast.unparse(node.iter)
        node.iter = _expression(f"__import__({_MODULE!r}).steps(({items}), {node.lineno})")
        return node

    def visit_While(self, node: ast.While) -> ast.While:
        test = ast.unparse(node.test)
        node.test = _expression(f"__import__({_MODULE!r}).step({node.lineno}) and ({test})")
        return node


class _ToCpu(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.Constant:
        if isinstance(node.value, str) and _DEVICE.fullmatch(node.value):
            return ast.Constant("cpu:" if node.value.endswith(":") else "cpu")
        return ast.Constant("gloo") if node.value == "nccl" else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        callee = ast.unparse(node.func)
        if re.fullmatch(r"torch\.(cuda|mps|xpu)\.(synchronize|empty_cache|set_device)", callee):
            return ast.Constant(None)
        if isinstance(node.func, ast.Attribute) and node.func.attr in ("cuda", "xpu"):
            node.func.attr, node.args, node.keywords = "cpu", [], []
        return self.generic_visit(node)
