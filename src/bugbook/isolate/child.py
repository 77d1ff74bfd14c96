"""Run scripts as `python repro.py` would, each in a fork, and write down how they ended.

    python child.py [--import-once]

Each line of stdin names a folder that holds `work/repro.py`. In that folder, `report.json` says
how far the script got, `waiting` exists whenever the time is not the script's own, and `status`
appears when it has ended. With --import-once, torch is imported before the first fork.

This file runs under the interpreter being examined: Python 3.7 or later, without bugbook.
"""

from __future__ import annotations

import atexit
import gc
import importlib.util
import json
import os
import resource
import sys
import traceback
import types
from contextlib import suppress
from pathlib import Path
from typing import Any

SCRIPT = "repro.py"  # relative, which keeps this machine's folders out of the traceback
PR_SET_CHILD_SUBREAPER = 36


class Report:
    def __init__(self, folder: Path) -> None:
        self.waiting = folder / "waiting"
        self._path = folder / "report.json"
        self._facts: dict[str, Any] = {}
        self._pid = os.getpid()

    def note(self, **facts: Any) -> None:
        """Written at once, because a signal leaves no later chance."""
        if os.getpid() == self._pid:  # and not a fork that the script made
            self._facts.update(facts)
            write_whole(self._path, json.dumps(self._facts))

    def note_torch(self) -> None:
        self.note(stage="script", torch=str(sys.modules["torch"].__version__))
        with suppress(FileNotFoundError):
            self.waiting.unlink()


class TorchImportTimer:
    """An import hook. The script imports torch itself, so it can set variables beforehand."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_report(module: types.ModuleType) -> None:
                self._report.waiting.touch()
                self._report.note(stage="import")
                execute(module)
                self._report.note_torch()

            spec.loader.exec_module = execute_and_report
        return spec


def main(import_once: bool) -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    adopt_orphans()
    if import_once:
        importlib.import_module("torch")
        gc.freeze()  # or each fork's first collection would copy the whole heap
    folder = fork_per_request()
    status, module = run(folder, import_once)
    if import_once:
        leave_quickly(status, module)
    return status


def adopt_orphans() -> None:
    """Keep a script's daemons among this process's descendants, where they can be found."""
    if sys.platform == "linux":
        with suppress(ImportError):  # a Python built without ctypes
            import ctypes

            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def fork_per_request() -> Path:
    """Returns in each fork only."""
    with os.fdopen(os.dup(0), "rb", buffering=0) as requests:
        with Path(os.devnull).open() as nothing:
            os.dup2(nothing.fileno(), 0)
        for line in requests:
            folder = Path(os.fsdecode(line[:-1]))
            pid = os.fork()
            if pid == 0:
                return folder
            ended = None
            while ended != pid:
                ended, how = os.wait()
            code = -os.WTERMSIG(how) if os.WIFSIGNALED(how) else os.WEXITSTATUS(how)
            write_whole(folder / "status", str(code))
    os._exit(0)


def run(folder: Path, import_once: bool) -> tuple[int, types.ModuleType]:
    report = Report(folder)
    os.chdir(folder / "work")
    os.environ["TMPDIR"] = str(folder / "tmp")
    sys.argv = [SCRIPT]
    sys.path.insert(0, str(folder / "work"))
    source = Path(SCRIPT).read_text(encoding="utf-8")
    module = types.ModuleType("__main__")
    module.__file__ = SCRIPT
    sys.modules["__bugbook__"], sys.modules["__main__"] = sys.modules["__main__"], module
    if import_once:
        forget_shared_state()
        report.note_torch()
    else:
        sys.meta_path.insert(0, TorchImportTimer(report))
        if "torch" not in source:
            importlib.import_module("torch")  # for its version
        else:
            report.note(stage="script")
            report.waiting.unlink()
    try:
        exec(compile(source, SCRIPT, "exec", dont_inherit=True, optimize=0), vars(module))
    except SystemExit as request:
        with suppress(OSError):  # a script that has used up its files still ends as it chose
            report.note(**circumstances(request))
        if request.code is None or isinstance(request.code, int):
            return request.code or 0, module
        print(request.code, file=sys.stderr)
        return 1, module
    except BaseException as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        report.note(**describe(error, frames), **circumstances(error))
        traceback.print_exception(type(error), error, frames)
        return 1, module
    return 0, module


def describe(error: BaseException, frames: types.TracebackType | None) -> dict[str, Any]:
    codes = [frame.f_code for frame, _ in traceback.walk_tb(frames)]
    # A missing attribute is the fault of whoever asked for it.
    files = [code.co_filename for code in codes if code.co_name != "__getattr__"]
    return {
        "error": "AssertionError" if isinstance(error, AssertionError) else type(error).__name__,
        "message": str(error),
        "in_script": not files or files[-1] == SCRIPT,
    }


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
