import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from toy_torch import assert_gone, pids_in

from bugbook.core.host import MIB
from bugbook.process import channel
from bugbook.process.command import run_process
from bugbook.process.fork import Fork
from bugbook.process.limits import Finished, Limits


def run(code, limits=None, **options):
    return run_process([sys.executable, "-Suc", code], limits or Limits(), **options)


def test_it_gives_the_status_and_both_streams():
    finished = run("import sys; print('out'); print('err', file=sys.stderr); sys.exit(3)")
    assert finished == Finished(3, "out\n", "err\n")


def test_a_signal_is_a_negative_status():
    assert run("import os; os.kill(os.getpid(), 15)").returncode == -signal.SIGTERM


def test_bytes_that_are_not_text_are_replaced():
    assert run(r"import os; os.write(1, b'a\xffb')").stdout == "a\ufffdb"


def test_stdin_is_empty():
    assert run("import sys; print(repr(sys.stdin.read()))").stdout == "''\n"


def test_env_adds_to_the_environment_and_cwd_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("KEPT", "a")
    code = "import os; print(os.environ['KEPT'], os.environ['ADDED'], os.getcwd())"
    assert run(code, env={"ADDED": "b"}, cwd=tmp_path).stdout == f"a b {tmp_path.resolve()}\n"


SEND = f"import sys, time; sys.path[0] = {str(Path(channel.__file__).parent)!r}; import channel\n"


def test_messages_arrive_in_order_apart_from_the_output_and_any_broken_line():
    heard = []
    junk = "open(channel.PATH, 'a').write('[1]\\n{\"kind\": \"cut')"
    code = f"{SEND}channel.send('a', n=1); print('out'); {junk}; channel.send('b')"
    assert run(code, listen=heard.append).stdout == "out\n"
    assert heard == [{"kind": "a", "n": 1}, {"kind": "b"}]


def test_a_wait_has_a_limit_of_its_own():
    waits = f"{SEND}channel.set_waiting(True); time.sleep(2.5)"
    assert run(waits, Limits(seconds=2)).exceeded is None
    assert run(waits, Limits(waiting_seconds=0.2)).exceeded == "time"


def test_the_channel_is_removed_even_if_the_command_cannot_start(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert run("import os; print(os.environ['BUGBOOK_CHANNEL'])").stdout.startswith(str(tmp_path))
    with pytest.raises(FileNotFoundError):
        run_process(["/no/such/program"], Limits())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("then", "limits", "code", "exceeded"),
    [
        (lambda: None, Limits(), 0, None),
        (os.abort, Limits(), -signal.SIGABRT, None),
        (lambda: 1 / 0, Limits(), 1, None),
        (lambda: time.sleep(600), Limits(seconds=2), -signal.SIGKILL, "time"),
        (
            lambda: (bytearray(b"x") * 2**27, time.sleep(600)),
            Limits(memory_bytes=64 * MIB),
            -signal.SIGKILL,
            "memory",
        ),
    ],
)
def test_a_fork_is_supervised_as_a_command_is(then, limits, code, exceeded):
    def work():
        yield {"kind": "first"}
        then()

    with Fork(work) as fork:
        fork.set_limits(limits)
        assert list(fork.messages()) == [{"kind": "first"}]
        finished = fork.finish()
    assert (finished.returncode, finished.exceeded) == (code, exceeded)


@pytest.mark.parametrize(
    ("code", "limits", "exceeded"),
    [
        ("import time; time.sleep(600)", Limits(seconds=0.2), "time"),
        ("import os, time; os.close(1); os.close(2); time.sleep(600)", Limits(0.2), "time"),
        ("while True: print('x' * 1000)", Limits(output_bytes=MIB), "output"),
        ("print('x' * 2000)", Limits(output_bytes=1000), "output"),
        ("import time; x = b'x' * 2**27; time.sleep(600)", Limits(60, 64 * MIB), "memory"),
        (
            "import os, time; [os.fork() for _ in range(4)]; time.sleep(600)",
            Limits(processes=8),
            "processes",
        ),
    ],
)
def test_each_limit_stops_it(code, limits, exceeded):
    finished = run(code, limits)
    assert finished.exceeded == exceeded
    assert len(finished.stdout) < limits.output_bytes + MIB


@pytest.mark.parametrize("ending", ["", "import time; time.sleep(600)"])
def test_a_descendant_in_its_own_session_is_killed(ending):
    code = (
        "import subprocess\nprint(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)\n"
    )
    assert_gone([int(run(code + ending, Limits(seconds=3)).stdout)])


def test_the_command_dies_with_a_parent_that_is_killed_outright(tmp_path):
    pids = tmp_path / "pids"
    code = (
        "import sys; from bugbook.process.command import Limits, run_process\n"
        "run_process(['sh', '-c', 'sleep 1; echo $$ > $0; exec sleep 600', sys.argv[1]], Limits())"
    )
    with subprocess.Popen([sys.executable, "-c", code, pids]) as parent:
        children = pids_in(pids)
        parent.kill()
    assert_gone(children)


def test_no_file_is_left_open():
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    run("pass")
    with pytest.raises(FileNotFoundError):
        run_process(["/no/such/program"], Limits())
    assert len(os.listdir("/dev/fd")) == before  # noqa: PTH208
