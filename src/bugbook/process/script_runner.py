"""Run one script as `python repro.py` would, and tell the supervisor how far it got.

A message of kind `progress` adds to what is known of one rank. checks.py sends the others.

This runs under the interpreter being examined: Python 3.7 or later, without bugbook.
"""

from __future__ import annotations

import ast
import atexit
import gc
import importlib
import io
import os
import re
import resource
import sys
import time
import traceback
import types
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from bugbook.process import channel, checks
else:
    import channel
    import checks

SCRIPT = checks.SCRIPT
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Progress:
    def __init__(self, rank: int) -> None:
        self._rank, self._pid, self._gc_was_enabled = rank, os.getpid(), True
        self._spare = os.open(os.devnull, os.O_RDONLY)  # the script may use up all the others
        self.note(began=usage())

    def note(self, **facts: Any) -> None:
        """Send facts at once, because a signal leaves no later chance."""
        if os.getpid() == self._pid:  # and not a fork that the script made
            channel.send("progress", rank=self._rank, **facts)

    def note_end(self, **facts: Any) -> None:
        with suppress(OSError):
            os.close(self._spare)
        self.note(ended=usage(), **facts)

    def begin_import(self) -> None:
        channel.set_waiting(True)
        self.note(stage="import")
        self._gc_was_enabled = gc.isenabled()
        gc.disable()  # a good part of the import's time would go to looking for garbage

    def note_torch(self, torch: Any) -> None:
        if self._gc_was_enabled:
            gc.enable()
        with suppress(AttributeError):  # for a script that dies before its memory can be read
            torch.cuda._lazy_call(lambda: self.note(started_cuda=True))
        self.begin_script(torch=str(torch.__version__), imported=usage())

    def begin_script(self, **facts: Any) -> None:
        self.note(stage="script", **facts)
        channel.set_waiting(False)


def main(request: dict[str, Any], rank: int) -> int:
    """Run repro.py in the request's `work` folder, and return its exit status."""
    status, module = run(request, rank)
    if status or not request["may_crash"]:  # or else unloading torch could change the verdict
        leave_quickly(status, module)
    gc.unfreeze()
    return status


def usage() -> dict[str, Any]:
    """The time and peak memory so far. ru_maxrss resets on fork, so it is the script's own."""
    gpu = None
    with suppress(Exception):  # torch is not imported yet, or the device has faulted
        cuda = sys.modules["torch"].cuda
        if cuda.is_initialized():
            gpu = sum(map(cuda.max_memory_allocated, range(cuda.device_count())))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_BYTES
    return {"time": time.monotonic(), "peak": peak, "gpu": gpu}


def run(request: dict[str, Any], rank: int) -> tuple[int, types.ModuleType]:
    folder = Path(request["folder"])
    progress, preloaded = Progress(rank), request["preloaded"]
    os.chdir(request["work"])
    if request["ranks"] > 1 and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(write_through=False, line_buffering=True)  # or their words mingle
    os.environ["TMPDIR"] = str(folder / "tmp")
    sys.argv = [SCRIPT]
    after_packages = int("BUGBOOK_PACKAGES" in os.environ)  # or a checkout would hide them
    sys.path[after_packages:after_packages] = dict.fromkeys([request["work"], str(folder / "work")])
    source = Path(SCRIPT).read_text(encoding="utf-8")
    module = types.ModuleType("__main__")
    module.__file__ = SCRIPT
    sys.modules["__bugbook__"], sys.modules["__main__"] = sys.modules["__main__"], module
    checks.watch(channel.PATH, str(folder / "work"))
    checks.offer("end", lambda: progress.note(reached_end=True))
    # The script imports torch itself, so that it can set variables beforehand.
    checks.ImportHook("torch", progress.note_torch, progress.begin_import)
    if preloaded:
        forget_shared_state()
    elif "torch" not in source:
        importlib.import_module("torch")  # for its version
    else:
        progress.begin_script()
    try:
        for name, stand_in in request["replaces"].items():
            replace_function(name, stand_in)
        parsed: Any = compile(source, SCRIPT, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        tree = checks.instrument(with_its_end_marked(parsed))
        exec(compile(tree, SCRIPT, "exec", dont_inherit=True, optimize=0), vars(module))
        progress.note(reached_end=True)
        run_tests_left(module, tree)
    except SystemExit as leaving:
        progress.note_end(exited=True, **circumstances(leaving))
        if leaving.code is None or isinstance(leaving.code, int):
            return leaving.code or 0, module
        print(leaving.code, file=sys.stderr)
        return 1, module
    except BaseException as error:
        frames = error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        progress.note_end(**checks.describe(error), **circumstances(error))
        traceback.print_exception(type(error), error, frames)
        return 1, module
    progress.note_end()
    return 0, module


def with_its_end_marked(tree: ast.Module) -> ast.Module:
    """An exit before the last statement may have skipped what the script was meant to try."""
    block = tree.body
    while block and isinstance(block[-1], ast.If) and "__name__" in ast.dump(block[-1].test):
        block = block[-1].body
    if block and isinstance(block[-1], (ast.Expr, ast.Raise, ast.If)):
        block.insert(-1, checks.call("end", block[-1]))
    return tree


def run_tests_left(module: types.ModuleType, tree: ast.Module) -> None:
    """Run the tests of a script that only defines them, as their runner would."""
    named = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    defined = [node.name for node in tree.body if isinstance(node, (ast.FunctionDef, ast.ClassDef))]
    base = getattr(sys.modules.get("unittest"), "TestCase", ())
    found: dict[str, Any] = {name: vars(module).get(name) for name in defined}
    cases = [one for one in found.values() if isinstance(one, type) and issubclass(one, base)]
    tests = {name: one for name, one in found.items() if re.match("test(_|$)|Test", name)}
    others = [one for one in tests.values() if one not in cases]
    calls_one = any(name in named for name, one in tests.items() if one in others)
    if checks.tests_ran or calls_one or not (cases or others):
        return
    takes_fixtures = (not hasattr(one, "__code__") or one.__code__.co_argcount for one in others)
    if "pytest" in sys.modules or any(takes_fixtures):
        importlib.import_module("pytest").main([SCRIPT, "-q", "-p", "no:cacheprovider"])
    else:
        import unittest

        suite = unittest.TestSuite(map(unittest.FunctionTestCase, others))
        suite.addTests(map(unittest.defaultTestLoader.loadTestsFromTestCase, cases))
        unittest.TextTestRunner().run(suite)


def replace_function(name: str, stand_in: str) -> None:
    """The stand-in may call the function that it replaces, as a workaround does."""
    from pkgutil import resolve_name
    from unittest import mock

    function, original = resolve_name(stand_in), resolve_name(name)

    def call(*args: Any, **kwargs: Any) -> Any:
        with mock.patch(name, original):
            return function(*args, **kwargs)

    mock.patch(name, call).start()


def circumstances(ending: BaseException) -> dict[str, Any]:
    """The script's last line, and the errors that led there, even those hidden by `from None`."""
    frames = traceback.walk_tb(ending.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == SCRIPT]
    causes: list[str] = []
    cause = ending.__cause__ or ending.__context__
    while cause is not None and len(causes) < 20:  # a chain can be a ring
        causes += traceback.format_exception_only(type(cause), cause)
        cause = cause.__cause__ or cause.__context__
    return {"line": lines[-1] if lines else 0, "causes": causes}


def forget_shared_state() -> None:
    """Undo what a fork would share with its siblings and a fresh process would not."""
    generator = getattr(sys.modules["torch"], "default_generator", None)
    if generator is not None and hasattr(generator, "seed"):
        generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["tempdir"] = None


def leave_quickly(status: int, module: types.ModuleType) -> None:
    """Python's own exit, but for unloading torch, which takes longer than most scripts."""
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    vars(module).clear()  # freeing the script's tensors is where a damaged heap shows
    gc.collect()
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(status & 0xFF)
