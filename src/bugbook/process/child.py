"""The fork server: import once, then do each request in a fresh fork.

    python child.py '{"preload": ["torch"], "idle_seconds": null}'

Each line of stdin is a request, as JSON. One that names a function as `call` runs that; any other
runs a script, in as many `ranks` as it asks for. A message of kind `exit` says how it ended.
server.py is the other end.

This runs under the interpreter being examined: Python 3.7 or later, without bugbook.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import resource
import select
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from bugbook.process import channel, script_runner
else:
    import channel
    import script_runner

    for name in ("channel", "checks", "script_runner"):  # a script may have modules so named
        del sys.modules[name]

PR_SET_CHILD_SUBREAPER = 36


def main(preload: list[str], idle_seconds: float | None) -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    if "BUGBOOK_PACKAGES" in os.environ:  # those that `matrix --with` or `--package` added
        put_first_on_the_path(os.environ["BUGBOOK_PACKAGES"])
    adopt_orphans()
    if preload:
        gc.disable()  # a quarter of the imports' time would go to looking for garbage
        for name in preload:
            load(name)
        gc.freeze()  # or each fork's first collection would copy the whole heap
    request, rank = fork_per_request(idle_seconds)
    if "call" in request:
        del sys.modules["__main__"].__file__  # or multiprocessing's spawn would run this file
        load(request["call"], **request["arguments"])
        os._exit(0)  # unloading torch takes a second
    return script_runner.main(request, rank)


def load(name: str, **arguments: Any) -> None:
    """Import `module`, or call `module:function`."""
    module_name, _, function = name.partition(":")
    module = importlib.import_module(module_name)
    if function:
        getattr(module, function)(**arguments)


def put_first_on_the_path(folder: str) -> None:
    sys.path.insert(0, folder)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (folder, os.getenv("PYTHONPATH"))))


def adopt_orphans() -> None:
    """Keep a script's daemons among this process's descendants, where they can be found."""
    if sys.platform == "linux":
        with suppress(ImportError):  # a Python built without ctypes
            import ctypes

            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def fork_per_request(idle_seconds: float | None) -> tuple[dict[str, Any], int]:
    """Serve requests until there are no more. This returns in each fork only, with its rank."""
    with os.fdopen(os.dup(0), "rb", buffering=0) as requests:
        with Path(os.devnull).open() as nothing:
            os.dup2(nothing.fileno(), 0)
        while select.select([requests], [], [], idle_seconds)[0]:
            line = requests.readline()
            if not line:
                break
            request, ranks = json.loads(line), {}
            count = request.get("ranks", 1)
            meeting = rendezvous(count)
            for rank in range(count):
                pid = os.fork()
                if pid == 0:
                    if meeting:
                        os.environ.update(meeting, RANK=str(rank), LOCAL_RANK=str(rank))
                    return request, rank
                ranks[pid] = rank
            channel.send("exit", **wait_for(ranks))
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
                peak = used.ru_maxrss * script_runner.MAXRSS_BYTES
                return {"code": code, "rank": rank, "time": time.monotonic(), "peak": peak}


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])))
