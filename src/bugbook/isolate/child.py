"""Run scripts as `python repro.py` would, each in a fork, and write down how they ended.

    python child.py [--import-once]

Each line of stdin is JSON that names a `folder`, the `work` folder in it that holds repro.py, a
number of `ranks`, and what it `replaces`. In the folder, `report-RANK.json` says how far the script
got, `waiting` exists whenever the time is not the script's own, and `status.json` appears when it
has ended. With --import-once, torch is imported before the first fork.

This file runs under the interpreter being examined: Python 3.7 or later, without bugbook.
"""

from __future__ import annotations

import atexit
import gc
import importlib.util
import io
import json
import os
import resource
import sys
import time
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

SCRIPT = "repro.py"  # relative, which keeps this machine's folders out of the traceback
PR_SET_CHILD_SUBREAPER = 36
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Report:
    def __init__(self, folder: Path, rank: int) -> None:
        self.waiting = folder / "waiting"
        self._path = folder / f"report-{rank}.json"
        self._facts: dict[str, Any] = {"began": usage()}
        self._pid = os.getpid()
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

    def note_torch(self) -> None:
        torch = sys.modules["torch"]
        with suppress(AttributeError):  # for a script that dies before its memory can be read
            torch.cuda._lazy_call(lambda: self.note(started_cuda=True))
        self.begin_script(torch=str(torch.__version__), imported=usage())

    def begin_script(self, **facts: Any) -> None:
        self.note(stage="script", **facts)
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
                with without_collection():
                    execute(module)
                self._report.note_torch()

            spec.loader.exec_module = execute_and_report
        return spec


def main(import_once: bool) -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    if "BUGBOOK_PACKAGES" in os.environ:  # those that `matrix --with` or `--package` added
        put_first_on_the_path(os.environ["BUGBOOK_PACKAGES"])
    adopt_orphans()
    if import_once:
        with without_collection():
            importlib.import_module("torch")
        gc.freeze()  # or each fork's first collection would copy the whole heap
    request, rank = fork_per_request()
    status, module = run(request, rank, import_once)
    if import_once or status:  # only after a pass could unloading torch change the verdict
        leave_quickly(status, module)
    return status


@contextmanager
def without_collection() -> Iterator[None]:
    """For importing torch, a good part of whose time goes to looking for garbage."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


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
    if import_once:
        forget_shared_state()
        report.note_torch()
    else:
        sys.meta_path.insert(0, TorchImportTimer(report))
        if "torch" not in source:
            importlib.import_module("torch")  # for its version
        else:
            report.begin_script()
    try:
        for name, stand_in in request["replaces"].items():
            replace_function(name, stand_in)
        exec(compile(source, SCRIPT, "exec", dont_inherit=True, optimize=0), vars(module))
    except SystemExit as leaving:
        report.note_end(**circumstances(leaving))
        if leaving.code is None or isinstance(leaving.code, int):
            return leaving.code or 0, module
        print(leaving.code, file=sys.stderr)
        return 1, module
    except BaseException as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        report.note_end(**describe(error, frames), **circumstances(error))
        traceback.print_exception(type(error), error, frames)
        return 1, module
    report.note_end()
    return 0, module


def replace_function(name: str, stand_in: str) -> None:
    """The stand-in may call the function that it replaces, as a workaround does."""
    from pkgutil import resolve_name
    from unittest import mock

    function, original = resolve_name(stand_in), resolve_name(name)

    def call(*args: Any, **kwargs: Any) -> Any:
        with mock.patch(name, original):
            return function(*args, **kwargs)

    mock.patch(name, call).start()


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
