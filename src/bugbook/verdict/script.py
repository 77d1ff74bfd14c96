"""What is known of a script from its source alone."""

import ast
import re
import sys
import warnings
from functools import cached_property, lru_cache

from bugbook.catalog.targets import code_of
from bugbook.process import checks

# A script that names one of these may see the difference between a fork and a fresh process.
_NEEDS_OWN_PROCESS = re.compile(
    r"environ|putenv|sys\.(path|modules)|cuda|accelerator|\b(mps|xpu)\b"
    r"|multiprocessing|distributed|num_workers|fork",
    re.IGNORECASE,
)
_NUMBERED_GPU = re.compile(
    r"(?:'cuda:|\.cuda\((?:device=)?|'cuda', (?:index=)?|cuda\.(?:set_)?device\()(\d{1,2})\b"
)
_DEVICE = r"(cuda|accelerator|mps|xpu)"
_HAS_GPUS = rf"{_DEVICE}\.(is_available\(\)|device_count\(\)( >=? \d+)?)"
_LACKS_GPUS = rf"not (\w+\.)*{_HAS_GPUS}|{_DEVICE}\.device_count\(\) (<=? \d+|== 0)"
_LEAVES = re.compile(r"raise|assert False|(sys\.)?exit\(|quit\(")
_CLOCK = re.compile(
    r"\b((time|perf_counter|monotonic|process_time)(_ns)?|timeit|Timer|default_timer|now"
    r"|elapsed_time|do_bench\w*)\("
)


class Script:
    def __init__(self, source: str) -> None:
        try:
            self.code = code_of(source)  # no comments, and every string in single quotes
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):  # it may be for a later Python
            self.code, self._tree = source, ast.Module([], [])

    @staticmethod
    @lru_cache(64)
    def of(source: str) -> "Script":
        return Script(source)

    @cached_property
    def has_checks(self) -> bool:
        """Whether it seems meant to check something. Only a run shows whether it does."""
        statements = list(checks.statements(self._tree))
        words = (_called_name(s) for s in statements if isinstance(s, ast.Expr | ast.With))
        return any(map(checks.is_check, statements)) or any(map(checks.CHECKER.fullmatch, words))

    @property
    def looks_for_a_gpu(self) -> bool:
        return bool(re.search(_HAS_GPUS, self.code))

    @property
    def gpus(self) -> int:
        """How many GPUs it needs, going by the highest index that it names."""
        if not re.search(r"'cuda[:']|\.cuda\(|torch\.cuda\.(?!manual_seed|empty_cache)", self.code):
            return 0
        return 1 + max(map(int, _NUMBERED_GPU.findall(self.code)), default=0)

    @property
    def reads_a_clock(self) -> bool:
        return bool(_CLOCK.search(self.code))

    @property
    def waits_for_a_fault(self) -> bool:
        """Whether it synchronizes and catches errors, as one that expects a kernel to fail does."""
        catches = re.search(r"\bexcept\b|[rR]aises|suppress\(", self.code)
        return bool(catches) and "synchronize(" in self.code

    @cached_property
    def can_share_an_import(self) -> bool:
        """Whether it can run in a fork that has imported torch already.

        It may import nothing but the standard library before torch.
        """
        body = self._tree.body[ast.get_docstring(self._tree) is not None :]
        for statement in [] if _NEEDS_OWN_PROCESS.search(self.code) else body:
            if isinstance(statement, ast.Import):
                names = [alias.name for alias in statement.names]
            elif isinstance(statement, ast.ImportFrom):
                names = [statement.module or ""]
            else:
                return False
            for name in names:
                if (package := name.partition(".")[0]) not in sys.stdlib_module_names:
                    return package == "torch"
        return False

    def asks_for_a_release(self, line: int) -> bool:
        """Whether `line` is in an `assert` of a version."""
        asserts = (node for node in ast.walk(self._tree) if isinstance(node, ast.Assert))
        here = (node for node in asserts if node.lineno <= line <= (node.end_lineno or 0))
        return any("__version__" in ast.unparse(node.test) for node in here)

    def gives_up_for_a_gpu(self, line: int) -> bool:
        """Whether `line` is in `assert torch.cuda.is_available()`, or an `if` to the same end."""
        exits: list[ast.stmt] = []
        for node in ast.walk(self._tree) if self.looks_for_a_gpu else ():
            if isinstance(node, ast.Assert) and _tests_only(_HAS_GPUS, node.test):
                exits.append(node)
            elif isinstance(node, ast.If):
                without = node.body if _tests_only(_LACKS_GPUS, node.test) else []
                without = node.orelse if _tests_only(_HAS_GPUS, node.test) else without
                exits += [last for last in without[-1:] if _LEAVES.match(ast.unparse(last))]
        return any(node.lineno <= line <= (node.end_lineno or 0) for node in exits)


def _called_name(statement: ast.Expr | ast.With) -> str:
    """The name of the function that the statement calls, or "" if it calls none."""
    call = statement.value if isinstance(statement, ast.Expr) else statement.items[0].context_expr
    return ast.unparse(call.func).rpartition(".")[2] if isinstance(call, ast.Call) else ""


def _tests_only(pattern: str, test: ast.expr) -> bool:
    parts = test.values if isinstance(test, ast.BoolOp) else [test]
    return all(re.fullmatch(rf"(\w+\.)*({pattern})", ast.unparse(part)) for part in parts)
