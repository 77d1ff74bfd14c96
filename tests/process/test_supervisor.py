import os
import signal
import subprocess
import sys

import pytest
from toy_torch import assert_gone, pids_in

from bugbook.core.host import MIB
from bugbook.process.supervisor import Finished, Limits, run_process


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


def test_on_stdout_sees_stdout_alone():
    chunks = []
    run("import os; os.write(1, b'seen'); os.write(2, b'not')", on_stdout=chunks.append)
    assert b"".join(chunks) == b"seen"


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
        "import sys; from bugbook.process.supervisor import Limits, run_process\n"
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
