import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil
import pytest
from toy_torch import assert_gone, make_python, pids_in, wait_for

from bugbook.catalog.targets import resolve
from bugbook.core.errors import UsageError
from bugbook.process import jobs
from bugbook.process.command import run_process
from bugbook.process.jobs import run_jobs
from bugbook.process.limits import Limits
from bugbook.releases.job import Build
from bugbook.releases.matrix import Options, run_matrix

pytestmark = pytest.mark.slow

# A job is a command, so that a worker needs nothing from this file.
run_command = partial(run_process, limits=Limits(seconds=600))


def sleeper(pids):
    return ("sh", "-c", 'echo $$ >> "$0"; exec sleep 600', str(pids))


def after(pids, count):
    """A job that ends once `count` sleepers have started."""
    return ("sh", "-c", f'until [ $(cat "$0" | wc -l) -ge {count} ]; do sleep 0.05; done', pids)


def test_every_job_comes_back_with_its_own_result():
    assert sorted(run_jobs(abs, [-1, -2, -2, 3], workers=2)) == [(-2, 2), (-2, 2), (-1, 1), (3, 3)]


def test_results_come_as_they_finish():
    gate = threading.Event()
    results = run_jobs(lambda job: job == "slow" and gate.wait(60), ["slow", "quick"], workers=2)
    assert next(results)[0] == "quick"
    gate.set()
    assert list(results) == [("slow", True)]


def test_closing_stops_the_running_jobs_and_starts_no_more(tmp_path):
    pids = tmp_path / "pids"
    results = run_jobs(run_command, [after(pids, 1)] + [sleeper(pids)] * 20, workers=2)
    next(results)
    results.close()
    assert len(pids_in(pids)) <= 2
    assert_gone(pids_in(pids))


def test_an_error_in_one_job_stops_the_others(tmp_path):
    pids = tmp_path / "pids"
    commands = [sleeper(pids), after(pids, 1), ("/no/such/program",)]
    with pytest.raises(FileNotFoundError):
        list(run_jobs(run_command, commands, workers=2))
    assert_gone(pids_in(pids))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_command_leaves_nothing_behind(tmp_path, number):
    pids, scratch = tmp_path / "pids", tmp_path / "scratch"
    scratch.mkdir()
    (tmp_path / "hang.py").write_text(
        f"import os, time, torch\nopen({str(pids)!r}, 'a').write(f'{{os.getpid()}}\\n')\n"
        "time.sleep(600)"
    )
    command = [sys.executable, "-m", "bugbook", "matrix", tmp_path / "hang.py", "--runs", "9"]
    with subprocess.Popen(
        [*command, "--jobs", "2", "--python", make_python(tmp_path / "env")],
        env={**os.environ, "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # a background job ignores some
    ) as matrix:
        running = pids_in(pids, 2)
        matrix.send_signal(number)
        assert matrix.communicate(timeout=30)[1] == b"bugbook: interrupted.\n"
    assert matrix.returncode == 130
    assert_gone(running)
    assert not list(scratch.iterdir())


def test_a_missing_dask_is_a_usage_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match="needs Dask"):
        list(run_jobs(abs, [1], workers=1, scheduler="tcp://127.0.0.1:1"))


class Cluster:
    """A real scheduler and workers on loopback, each worker in a folder of its own."""

    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        contact = folder / "scheduler.json"
        self.scheduler = self._start(
            "scheduler",
            *("--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
            *("--scheduler-file", contact),
        )
        text = wait_for(lambda: contact.exists() and contact.read_text().partition("tcp://")[2])
        self.address = "tcp://" + text.partition('"')[0]

    def add_worker(self):
        options = ("--nthreads", "1", "--no-nanny", "--no-dashboard")
        return self._start("worker", self.address, *options, "--dashboard-address", "127.0.0.1:0")

    def _start(self, role, *options):
        home = self._folder / f"{role}-{len(list(self._folder.iterdir()))}"
        home.mkdir()
        process = subprocess.Popen(
            [sys.executable, "-m", f"distributed.cli.dask_{role}", "--host", "127.0.0.1", *options],
            cwd=home,
            env={
                **os.environ,
                "TMPDIR": str(home),
                "PYTHONPATH": str(Path(jobs.__file__).parents[2]),
            },
            stderr=subprocess.DEVNULL,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


@pytest.fixture
def cluster(tmp_path_factory):
    pytest.importorskip("distributed", reason="Dask comes with the cluster extra")
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


def test_a_worker_killed_midway_costs_no_result(cluster, tmp_path):
    workers = [cluster.add_worker(), cluster.add_worker()]
    pids, gate = tmp_path / "pids", tmp_path / "gate"
    targets = []
    for number in range(6):
        (script := tmp_path / f"{number}.py").write_text(
            f"import os, time, torch\nopen({str(pids)!r}, 'a').write(f'{{os.getpid()}}\\n')\n"
            f"while not os.path.exists({str(gate)!r}): time.sleep(0.05)\nassert {number} % 2"
        )
        targets.append(resolve(str(script)))
        script.unlink()  # the workers cannot have read it from a disk

    def kill_one_of_two_busy_workers():
        try:
            pids_in(pids, 2)
            workers[0].kill()
            workers[0].wait()
        finally:
            gate.touch()

    killer = threading.Thread(target=kill_one_of_two_busy_workers)
    killer.start()
    options = Options(fresh=True, scheduler=cluster.address)
    results = run_matrix(targets, [Build(python=str(make_python(tmp_path / "env")))], options)
    killer.join()
    assert [result.verdict for (result,) in results] == ["reproduced", "absent"] * 3
    assert len(pids_in(pids)) == 7  # the job that was killed ran again
    assert_gone(pids_in(pids))


def test_closing_stops_the_jobs_on_a_cluster(cluster, tmp_path):
    cluster.add_worker(), cluster.add_worker()
    pids = tmp_path / "pids"
    commands = [after(pids, 1), sleeper(pids)]
    results = run_jobs(run_command, commands, workers=1, scheduler=cluster.address)
    assert next(results)[0] == commands[0]
    results.close()
    assert_gone(pids_in(pids))


def test_a_scheduler_that_dies_or_is_not_there_is_reported(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "CONNECT_SECONDS", 2)
    cluster.add_worker()
    results = run_jobs(
        run_command, [("true",), ("sleep", "5")], workers=1, scheduler=cluster.address
    )
    next(results)
    cluster.scheduler.kill()
    with pytest.raises(ConnectionError, match="lost the Dask scheduler"):
        next(results)
    for address in (cluster.address, "nonsense://127.0.0.1:x"):
        with pytest.raises(UsageError, match="cannot reach a Dask scheduler"):
            list(run_jobs(abs, [1], workers=1, scheduler=address))


def test_the_documented_cluster_serves_only_holders_of_the_key(tmp_path):
    pytest.importorskip("distributed", reason="Dask comes with the cluster extra")
    page = (Path(__file__).parents[2] / "docs/clusters.md").read_text()
    setup, commands = re.findall(r"(?s)```sh\n(.*?)```", page)
    export, scheduler, worker, client = re.sub("HOST|WORKER", "127.0.0.1", commands).splitlines()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PYTHONPATH": str(Path(jobs.__file__).parents[2])}
    client = client.replace("bugbook", f"{shlex.quote(sys.executable)} -m bugbook")
    client = client.replace("--torch all", f"--python {make_python(tmp_path / 'env')}")
    (tmp_path / "repro.py").write_text("import torch\nassert False")

    def start(line, home="ours"):
        (tmp_path / home).mkdir(exist_ok=True)
        process = subprocess.Popen(
            ["sh", "-ec", f"{export}\n{line}"],
            cwd=tmp_path,
            env=env | {"HOME": str(tmp_path / home)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        return stack.enter_context(process)

    with ExitStack() as stack:
        for home in ("ours", "theirs"):
            assert start(setup, home).wait() == 0
        servers = [start(f"{scheduler} --port 0")]  # a free one, in place of 8786
        stack.callback(os.killpg, servers[0].pid, signal.SIGKILL)
        port = next(line for line in servers[0].stdout if "Scheduler at" in line).split(":")[-1]
        worker, client = (line.replace("8786", port.strip()) for line in (worker, client))
        servers.append(start(worker))
        stack.callback(os.killpg, servers[1].pid, signal.SIGKILL)
        assert "reproduced" in start(client).communicate()[0]

        tops = [psutil.Process(server.pid) for server in servers]
        processes = [p for top in tops for p in (top, *top.children(recursive=True))]
        sockets = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
        assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
        plain = client.replace("tls:", "tcp:")
        refused = [(client, "theirs"), (client, "keyless"), (plain, "keyless"), (plain, "ours")]
        for process in [start(line, home) for line, home in refused]:
            assert "cannot reach a Dask scheduler" in process.communicate()[0]
