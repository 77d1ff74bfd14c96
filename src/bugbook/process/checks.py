"""Record which of a script's checks ran and how they ended, in all its threads and processes.

Each event is a message on the channel. Its `kind` is one of these:

    passed    a check ran and passed
    failed    an error ended a test, a thread or a process
    caught    the script's own code caught an error
    died      a child process died of a fault
    skipped   a test was skipped
    lacked    the script asked whether there is a device, and there is none

Like child.py, this runs under the interpreter being examined: Python 3.7 or later, without bugbook.
"""

from __future__ import annotations

import ast
import builtins
import dis
import functools
import importlib.machinery
import importlib.util
import json
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

SCRIPT = "repro.py"  # relative, which keeps this machine's folders out of the traceback
CHECKER = re.compile(r"assert\w*|(grad)?gradcheck|opcheck|raises|warns")
_CHECKERS_IN = ("torch.testing", "torch.autograd", "torch.autograd.gradcheck", "torch.library")
_TEST_CASES_IN = ("unittest.case", "torch.testing._internal.common_utils")
_DEVICES_IN = ("torch.cuda", "torch.accelerator", "torch.backends.mps", "torch.mps", "torch.xpu")
_TESTING_CODE = re.compile(r"/(testing|unittest|_pytest)/|/gradcheck\.py")
_GUARD = re.compile(r"'(is_available|device_count|__version__)'")
_RERAISE = ast.dump(ast.parse("raise").body[0])
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
_MOST_EVENTS = 200  # of each kind, in one process
_MOST_CHARACTERS = 4000

_log = _folder = ""
_recent: list[dict[str, Any]] = []
tests_ran = False


def note(kind: str, **facts: Any) -> None:
    event = dict(facts, kind=kind)
    if event not in _recent[-1:] and sum(e["kind"] == kind for e in _recent) < _MOST_EVENTS:
        _recent.append(event)
        # As channel.send does. A spawned process loads this file alone, so cannot import that.
        with suppress(OSError), FileIO(_log, "a") as file:
            file.write(f"\n{json.dumps(event)}\n".encode())


def note_error(kind: str, error: BaseException | None) -> None:
    if type(error).__name__ in ("SkipTest", "Skipped", "FixtureLookupError"):
        note("skipped", message=str(error)[:_MOST_CHARACTERS])
    elif error is not None and not isinstance(error, (SystemExit, GeneratorExit, StopIteration)):
        facts = describe(error)
        note(kind, **dict(facts, message=facts["message"][:_MOST_CHARACTERS]))


def describe(error: BaseException) -> dict[str, Any]:
    """`is_check` says whether the script's `assert` or `raise`, or a testing tool, raised it."""
    steps, step = [], error.__traceback__
    while step:
        # A missing attribute is the fault of whoever asked for it.
        steps += [step] if step.tb_frame.f_code.co_name != "__getattr__" else []
        step = step.tb_next
    name = type(error).__name__
    name = "AssertionError" if isinstance(error, AssertionError) or name == "Failed" else name
    facts = {"error": name, "message": str(error), "in_script": True, "is_check": False}
    if steps:
        code = steps[-1].tb_frame.f_code
        raised = dis.opname[code.co_code[steps[-1].tb_lasti]] == "RAISE_VARARGS"
        tested = name in ("AssertionError", "GradcheckError") and _TESTING_CODE.search(
            code.co_filename
        )
        facts["in_script"] = _is_the_scripts(code.co_filename)
        facts["is_check"] = bool(tested or (raised and facts["in_script"]))
    return facts


def _is_the_scripts(file: str) -> bool:
    return file == SCRIPT or file.startswith(_folder)


# The script's own statements


def statements(node: ast.AST) -> Iterator[ast.stmt]:
    """Those that may be checks. A model's asserts only validate its arguments."""
    for child in ast.iter_child_nodes(node):
        is_a_model = isinstance(child, ast.ClassDef) and "Test" not in "".join(
            [child.name, *map(ast.dump, child.bases)]
        )
        if isinstance(child, ast.stmt):
            yield child
        if not (is_a_model or isinstance(child, ast.expr)):
            yield from statements(child)


def is_check(statement: ast.stmt) -> bool:
    """An `assert`, or an `if` or a `try` one of whose branches ends the script in failure.

    One that asks about the machine or the release is only a guard.
    """
    if isinstance(statement, ast.Try):
        branches = [statement.body, statement.orelse, *(h.body for h in statement.handlers)]
        imports = isinstance(statement.body[0], (ast.Import, ast.ImportFrom))
        return not imports and any(map(_ends_in_failure, branches))
    if not isinstance(statement, (ast.Assert, ast.If)):
        return False
    if _GUARD.search(ast.dump(statement.test)):
        return False
    if isinstance(statement, ast.Assert):
        return True
    if re.search("id='(__name__|hasattr)'", ast.dump(statement.test)):
        return False
    ends = (block[-1] for block in (statement.body, statement.orelse) if block)
    # In a handler, `if ...: raise` checks the error that was caught.
    return any(_ends_in_failure([end]) or ast.dump(end) == _RERAISE for end in ends)


def _ends_in_failure(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.Raise):
        return last.exc is not None and "NotImplementedError" not in ast.dump(last)
    if isinstance(last, ast.Assert):
        return _is_false(last.test)
    status = _exit_status(last)
    return status is not None and not _is_false(status)


def _exit_status(statement: ast.stmt | None) -> ast.expr | None:
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and re.search("'_?exit'", ast.dump(call.func)) and call.args:
        return call.args[0]
    return None


def _is_false(value: ast.expr) -> bool:
    try:
        return not ast.literal_eval(value)
    except ValueError:
        return False


def instrument(tree: ast.Module) -> ast.Module:
    """Add calls beside the checks. They stay as they are, since compilers know their bytecode."""
    found = set(statements(tree))
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Try) and node in found and not _ends_in_failure(node.orelse):
            for handler in node.handlers:
                handler.body.insert(0, call("caught", handler))
        for part in ("body", "orelse", "finalbody"):
            block = getattr(node, part, None)
            for place, statement in list(enumerate(block if type(block) is list else []))[::-1]:
                if statement in found and is_check(statement):
                    block.insert(place + 1, call("passed", statement))  # type: ignore[union-attr]
                elif isinstance(_exit_status(statement), (ast.IfExp, ast.Compare, ast.UnaryOp)):
                    block.insert(place, call("passed", statement))  # type: ignore[union-attr]
    return tree


def call(name: str, place: ast.AST) -> ast.stmt:
    """A call of the function that `offer` has given that name."""
    made = ast.parse(f"__bugbook_{name}__()").body[0]
    for node in ast.walk(made):
        ast.copy_location(node, place)
    return made


def offer(name: str, function: Callable[[], None]) -> None:
    vars(function)["_dynamo_marked_constant"] = True  # torch.compile then makes no graph break
    setattr(builtins, f"__bugbook_{name}__", function)


# Other people's code


class ImportHook:
    """Calls `before()` and `after(module)` around a module's own code."""

    def __init__(
        self, name: str, after: Callable[[Any], Any], before: Callable[[], Any] = lambda: None
    ) -> None:
        self._name, self._before, self._after = name, before, after
        if sys.modules.get(name):
            after(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        self._name = ""
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._name = name
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_between(module: ModuleType) -> None:
                self._before()
                execute(module)
                self._after(module)

            spec.loader.exec_module = execute_between
        return spec


def _after(owner: Any, name: str, observe: Callable[..., Any], any_caller: bool = True) -> None:
    """Call `observe(result, *arguments)` whenever that function returns."""
    function = vars(owner).get(name)
    if not callable(function) or isinstance(function, (type, staticmethod)):
        return

    @functools.wraps(function)
    def observed(*arguments: Any, **keywords: Any) -> Any:
        try:
            result = function(*arguments, **keywords)
        except BaseException as error:  # this frame is no part of the script's traceback
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        if any_caller or _is_the_scripts(sys._getframe(1).f_code.co_filename):
            observe(result, *arguments)
        return result

    setattr(owner, name, observed)


def _watch_checkers(owner: Any) -> None:
    def passed(result: Any, *_: Any) -> None:
        if result is not False:  # gradcheck's answer, when it is told not to raise
            note("passed")

    for name in filter(CHECKER.fullmatch, list(vars(owner))):
        _after(owner, name, passed, any_caller=False)


def _watch_devices(module: ModuleType) -> None:
    def answered(present: Any, *_: Any) -> None:
        if not present:
            note("lacked", device=module.__name__.rpartition(".")[2])

    for name in ("is_available", "device_count"):
        _after(module, name, answered, any_caller=False)


def _note_test(error: BaseException | None = None) -> None:
    global tests_ran
    tests_ran = True
    note_error("failed", error)


def _watch_unittest(module: Any) -> None:
    results = module.TestResult
    _after(results, "startTest", lambda *_: _note_test())
    _after(results, "addSkip", lambda _, __, ___, why: note("skipped", message=why))
    for name in ("addError", "addFailure", "addExpectedFailure", "addSubTest"):
        _after(results, name, lambda *given: _note_test(given[-1] and given[-1][1]))


def _watch_pytest(module: Any) -> None:
    modules: Any = sys.modules
    _watch_checkers(module)
    rewriter, runner = modules["_pytest.assertion.rewrite"], modules["_pytest.runner"]
    rewrite = rewriter.rewrite_asserts

    def rewrite_both(tree: ast.Module, source: Any, file: Any = None, *more: Any) -> None:
        rewrite(instrument(tree) if _is_the_scripts(str(file)) else tree, source, file, *more)

    rewriter.rewrite_asserts = rewrite_both
    _after(runner.CallInfo, "__init__", lambda _, c, *__: _note_test(c.excinfo and c.excinfo.value))


def _note_death(status: int | None) -> None:
    if status and -status in _FAULTS:
        note("died", status=status)


def _watch_processes(module: Any) -> None:
    bootstrap = module.BaseProcess._bootstrap

    def watched(process: Any, *arguments: Any, **keywords: Any) -> Any:
        run = process.run

        def run_and_note() -> None:
            try:
                run()
            except BaseException as error:
                note_error("failed", error)
                raise

        process.run = run_and_note
        return bootstrap(process, *arguments, **keywords)

    module.BaseProcess._bootstrap = watched
    _after(module.BaseProcess, "join", lambda _, process, *__: _note_death(process.exitcode))


class _StartWatching:
    """A spawned process unpickles this before it imports the script."""

    def __reduce__(self) -> Any:
        code = f"exec(compile(open(__file__).read(), __file__, 'exec')); watch{_log, _folder}"
        return exec, (code, {"__name__": __name__, "__file__": __file__})


def _watch_spawning(module: Any) -> None:
    def prepare(data: dict[str, Any], *_: Any) -> None:
        data["bugbook"] = _StartWatching()
        if Path(data.get("init_main_from_path", "")).name == SCRIPT:  # so that a loader reads it
            del data["init_main_from_path"]
            data["init_main_from_name"] = Path(SCRIPT).stem

    _after(module, "get_preparation_data", prepare)


def watch(log: str, folder: str) -> None:
    """From now on, write to the channel at `log` what the code under `folder` checks."""
    global _log, _folder
    _log, _folder = log, os.path.join(folder, "")  # noqa: PTH118
    offer("passed", lambda: note("passed"))
    offer("caught", lambda: note_error("caught", sys.exc_info()[1]))
    loaders: Any = importlib.machinery.SourceFileLoader
    get_code = loaders.get_code

    def get_instrumented_code(loader: Any, name: str) -> CodeType:
        if not _is_the_scripts(loader.path):
            return get_code(loader, name)  # type: ignore[no-any-return]
        tree = instrument(ast.parse(loader.get_source(name), loader.path))
        return compile(tree, loader.path, "exec", dont_inherit=True, optimize=0)

    loaders.get_code = get_instrumented_code
    _after(threading, "excepthook", lambda _, ended: note_error("failed", ended.exc_value))
    hooks: dict[str, Callable[[Any], Any]] = {
        **dict.fromkeys((*_CHECKERS_IN, "numpy.testing"), _watch_checkers),
        **dict.fromkeys(_TEST_CASES_IN, lambda module: _watch_checkers(module.TestCase)),
        **dict.fromkeys(_DEVICES_IN, _watch_devices),
        "unittest.result": _watch_unittest,
        "pytest": _watch_pytest,
        "multiprocessing.process": _watch_processes,
        "multiprocessing.spawn": _watch_spawning,
        "subprocess": lambda m: _after(m.Popen, "wait", lambda status, *_: _note_death(status)),
        "concurrent.futures._base": lambda m: _after(
            m.Future, "set_exception", lambda _, __, error: note_error("caught", error)
        ),
    }
    for name, hook in hooks.items():
        ImportHook(name, hook)
