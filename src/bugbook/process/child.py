"""Run scripts as `python repro.py` would, each in a fork, and write down how they ended.

    python child.py [--import-once]

Each line of stdin is JSON that names a `folder`, the `work` folder in it that holds repro.py, a
number of `ranks`, what it `replaces`, and whether it `may_crash` at exit. In the folder,
`report-RANK.json` says how far the script got, `checks.log` what it checked, `waiting` exists
whenever the time is not the script's own, and `status.json` appears when it has ended. With
--import-once, torch is imported before the first fork.

This file runs under the interpreter being examined: Python 3.7 or later, without bugbook.
"""

from __future__ import annotations

import ast
import atexit
import gc
import importlib
import io
import json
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
    from bugbook.process import checks
else:
    import checks

    del sys.modules["checks"]  # a script may have a module of that name

SCRIPT = checks.SCRIPT
PR_SET_CHILD_SUBREAPER = 36
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Report:
    def __init__(self, folder: Path, rank: int) -> None:
        self.waiting = folder / "waiting"
        self._path = folder / f"report-{rank}.json"
        self._facts: dict[str, Any] = {"began": usage()}
        self._pid, self._collecting = os.getpid(), True
        self._spare = os.open(os.devnull, os.O_RDONLY)  # the script may use up all the others

    def note(self, **facts: Any) -> None:
        """Written at once, because a signal leaves no later chance."""
        if os.getpid() == self._pid:  # and not a fork that the script made
            self._facts.update(facts)
            write_whole(self._path, json.dumps(self._facts))

    def note_end(self, **facts: Any) -> None:
        with suppress(OSError):
            os.close(self._spare)
        self.note(ended=usage(), **facts)

    def begin_import(self) -> None:
        self.waiting.touch()
        self.note(stage="import")
        self._collecting = gc.isenabled()
        gc.disable()  # a good part of the import's time would go to looking for garbage

    def note_torch(self, torch: Any) -> None:
        if self._collecting:
            gc.enable()
        with suppress(AttributeError):  # for a script that dies before its memory can be read
            torch.cuda._lazy_call(lambda: self.note(started_cuda=True))
        self.begin_script(torch=str(torch.__version__), imported=usage())

    def begin_script(self, **facts: Any) -> None:
        self.note(stage="script", **facts)
        with suppress(FileNotFoundError):
            self.waiting.unlink()


def main(import_once: bool) -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    if "BUGBOOK_PACKAGES" in os.environ:  # those that `matrix --with` or `--package` added
        put_first_on_the_path(os.environ["BUGBOOK_PACKAGES"])
    adopt_orphans()
    if import_once:
        gc.disable()
        importlib.import_module("torch")
        gc.freeze()  # or each fork's first collection would copy the whole heap
    request, rank = fork_per_request()
    status, module = run(request, rank, import_once)
    if status or not request["may_crash"]:  # or else unloading torch could change the verdict
        leave_quickly(status, module)
    gc.unfreeze()
    return status


def put_first_on_the_path(folder: str) -> None:
    sys.path.insert(0, folder)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (folder, os.getenv("PYTHONPATH"))))


def adopt_orphans() -> None:
    """Keep a script's daemons among this process's descendants, where they can be found."""
    if sys.platform == "linux":
        with suppress(ImportError):  # a Python built without ctypes
            import ctypes

            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def fork_per_request() -> tuple[dict[str, Any], int]:
    """Returns in each fork only, with its rank."""
    with os.fdopen(os.dup(0), "rb", buffering=0) as requests:
        with Path(os.devnull).open() as nothing:
            os.dup2(nothing.fileno(), 0)
        for request in map(json.loads, requests):
            meeting, ranks = rendezvous(request["ranks"]), {}
            for rank in range(request["ranks"]):
                pid = os.fork()
                if pid == 0:
                    os.environ.update(
                        meeting and dict(meeting, RANK=str(rank), LOCAL_RANK=str(rank))
                    )
                    return request, rank
                ranks[pid] = rank
            write_whole(Path(request["folder"], "status.json"), json.dumps(wait_for(ranks)))
    os._exit(0)


def rendezvous(ranks: int) -> dict[str, str]:
    """The variables that torchrun would set."""
    if ranks == 1:
        return {}
    import socket

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address, port = map(str, unused.getsockname())
    sizes = dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks))
    loopback = "lo0" if sys.platform == "darwin" else "lo"  # or gloo looks up the host's name
    return dict(sizes, MASTER_ADDR=address, MASTER_PORT=port, GLOO_SOCKET_IFNAME=loopback)


def wait_for(ranks: dict[int, int]) -> dict[str, Any]:
    """The status of the first rank to fail, or else of the last to end."""
    while True:
        pid, how, used = os.wait3(0)
        if pid in ranks:
            code = -os.WTERMSIG(how) if os.WIFSIGNALED(how) else os.WEXITSTATUS(how)
            rank = ranks.pop(pid)
            if code or not ranks:
                peak = used.ru_maxrss * MAXRSS_BYTES
                return {"code": code, "rank": rank, "time": time.monotonic(), "peak": peak}


def usage() -> dict[str, Any]:
    """A fork's peak starts afresh, where a spawned process's would start from its parent's."""
    gpu = None
    with suppress(Exception):  # torch is not imported yet, or the device has faulted
        cuda = sys.modules["torch"].cuda
        if cuda.is_initialized():
            gpu = sum(map(cuda.max_memory_allocated, range(cuda.device_count())))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_BYTES
    return {"time": time.monotonic(), "peak": peak, "gpu": gpu}


def run(request: dict[str, Any], rank: int, import_once: bool) -> tuple[int, types.ModuleType]:
    folder = Path(request["folder"])
    report = Report(folder, rank)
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
    checks.watch(str(folder / "checks.log"), str(folder / "work"))
    checks.offer("end", lambda: report.note(reached_end=True))
    # The script imports torch itself, so that it can set variables beforehand.
    checks.ImportHook("torch", report.note_torch, report.begin_import)
    if import_once:
        forget_shared_state()
    elif "torch" not in source:
        importlib.import_module("torch")  # for its version
    else:
        report.begin_script()
    try:
        for name, stand_in in request["replaces"].items():
            replace_function(name, stand_in)
        parsed: Any = compile(source, SCRIPT, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        tree = checks.instrument(with_its_end_marked(parsed))
        exec(compile(tree, SCRIPT, "exec", dont_inherit=True, optimize=0), vars(module))
        report.note(reached_end=True)
        run_tests_left(module, tree)
    except SystemExit as leaving:
        report.note_end(exited=True, **circumstances(leaving))
        if leaving.code is None or isinstance(leaving.code, int):
            return leaving.code or 0, module
        print(leaving.code, file=sys.stderr)
        return 1, module
    except BaseException as error:
        frames = error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        report.note_end(**checks.describe(error), **circumstances(error))
        traceback.print_exception(type(error), error, frames)
        return 1, module
    report.note_end()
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


def write_whole(path: Path, text: str) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)


if __name__ == "__main__":
    sys.exit(main("--import-once" in sys.argv))
