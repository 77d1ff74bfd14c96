"""A report's script, changed in one way to learn more from it."""

import ast
import re
from dataclasses import replace
from pathlib import Path

from bugbook.catalog.targets import Target, code_of
from bugbook.triage import probes, syntax

_PROBES = "_bugbook_probes"
_DEVICE = re.compile(r"(cuda|mps|xpu|npu|hpu)(:\d*)?")
# Each does less of torch.compile's work than the one before it.
STAGES = ("aot_eager", "eager", "without_compiling")


def compiles(target: Target) -> bool:
    """Whether `at_stage` would reach its calls of torch.compile, which a new process's are not."""
    code = code_of(target.source)
    return bool(re.search(r"torch\.compile\b|(?<!re)\.compile\(", code)) and "spawn" not in code


def at_stage(target: Target, stage: str) -> Target:
    return replace(_with_probes(target), replaces={"torch.compile": f"{_PROBES}:{stage}"})


def watching_memory(target: Target) -> Target:
    """Its outermost loops note the memory in use at each step."""
    tree = _Watch().visit(syntax.parse(target.source))
    return replace(_with_probes(target), source=ast.unparse(ast.fix_missing_locations(tree)))


def on_the_cpu(target: Target) -> Target | None:
    source = ast.unparse(_ToCpu().visit(syntax.parse(target.source)))
    if source == ast.unparse(syntax.parse(target.source)):
        return None
    return replace(target, source=source)


def _with_probes(target: Target) -> Target:
    name = str(Path(target.bundle.folder, f"{_PROBES}.py"))
    files = {**target.bundle.files, name: Path(probes.__file__).read_bytes()}
    return replace(target, bundle=replace(target.bundle, files=files))


def _expression(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


class _Watch(ast.NodeTransformer):
    def visit_For(self, node: ast.For) -> ast.For:
        items = ast.unparse(node.iter)
        node.iter = _expression(f"__import__({_PROBES!r}).steps(({items}), {node.lineno})")
        return node

    def visit_While(self, node: ast.While) -> ast.While:
        test = ast.unparse(node.test)
        node.test = _expression(f"__import__({_PROBES!r}).step({node.lineno}) and ({test})")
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
