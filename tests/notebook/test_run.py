"""`bugbook run`, on small notebooks that go wrong in every way."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import psutil
import pytest
from toy_notebooks import bug_folder
from toy_torch import wait_for

from bugbook.catalog import discovery
from bugbook.cli import main
from bugbook.core import host
from bugbook.notebook import notebooks, results

pytestmark = pytest.mark.slow

STRAY = "import subprocess; open({!r}, 'w').write(str(subprocess.Popen(['sleep', '300']).pid))"


def gone(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_broken_notebook_is_reported_and_the_others_still_run(tmp_path, capsys):
    folders = [
        bug_folder(tmp_path, "raises", "raise ValueError('no good')", "1"),
        bug_folder(tmp_path, "crashes", "import os; os.abort()", "1"),
        bug_folder(tmp_path, "exits", "import sys; sys.exit(0)", "1"),
        bug_folder(tmp_path, "fine", STRAY.format(str(tmp_path / "pid")), "print(repr(repeats))"),
    ]
    out = tmp_path / "out {x}"
    assert main(["run", *folders, "-p", "repeats", "1e1", "--out", str(out), "--jobs", "2"]) == 1

    errors = {name: result.error for name, result in results.load(out).items()}
    assert errors["fine"] is None
    assert "ValueError: no good" in errors["raises"]
    assert "the kernel died" in errors["crashes"]
    assert "SystemExit" in errors["exits"]
    assert notebooks.read(out / "fine.ipynb").cells[-1].outputs[0].text == "10\n"
    assert not any("stale" in path.read_text() for path in out.iterdir())
    assert capsys.readouterr().out.count(" failed ") == 3
    assert gone(tmp_path / "pid")


def test_a_hang_is_stopped_and_earlier_results_are_kept(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    results.store(out, results.RunResult("earlier", "ok"))
    folder = bug_folder(tmp_path, "hangs", "import time; time.sleep(300)")
    assert main(["run", folder, "--out", str(out), "--timeout", "3"]) == 1
    stored = json.loads((out / "results.json").read_text())
    assert stored["format"] == 1
    earlier, hangs = stored["results"]
    assert (earlier["id"], earlier["error"], hangs["id"]) == ("earlier", None, "hangs")
    assert hangs["error"].endswith("stopped at the time limit of 3 s")


def test_a_notebook_that_eats_memory_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "free_memory", lambda: 500 * host.MIB)
    folder = bug_folder(tmp_path, "eats", "import time; held = b'x' * 2**29; time.sleep(300)")
    assert main(["run", folder, "--out", str(tmp_path / "out")]) == 1
    assert "memory limit" in results.load(tmp_path / "out")["eats"].error


def test_timing_cells_never_overlap(tmp_path):
    log = tmp_path / "log"
    cell = f"import time\nfor mark in '()':\n  open({str(log)!r}, 'a').write(mark); time.sleep(1)"
    folders = [bug_folder(tmp_path, name, cell, tags=["timing"]) for name in ("one", "two")]
    assert main(["run", *folders, "--out", str(tmp_path / "out"), "--jobs", "2"]) == 0
    assert log.read_text() == "()()"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_file_and_no_process(tmp_path, number):
    pid, out = tmp_path / "pid", tmp_path / "out"
    folder = bug_folder(tmp_path, "slow", STRAY.format(str(pid)), "import time; time.sleep(300)")
    with subprocess.Popen(
        [sys.executable, "-m", "bugbook", "run", folder, "--out", out],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        while run.poll() is None and not (pid.exists() and pid.read_text()):
            time.sleep(0.05)
        family = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(number)
        assert run.communicate(timeout=60)[1].endswith("bugbook: interrupted.\n")
    assert run.returncode == 130
    assert list(out.iterdir()) == []
    assert not [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.skipif(sys.platform != "linux", reason="it finds them through /proc")
def test_a_kill_takes_the_kernels_children_too(tmp_path):
    pid = tmp_path / "pid"
    stray = STRAY.format(str(pid)).replace("'300']", "'300'], start_new_session=True")
    folder = bug_folder(tmp_path, "slow", stray, "import time; time.sleep(300)")
    command = [sys.executable, "-m", "bugbook", "run", folder, "--out", tmp_path / "out"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as run:
        wait_for(lambda: pid.exists() and pid.read_text())
        run.kill()
    wait_for(lambda: gone(pid))


def test_a_report_has_its_files_and_a_flood_of_output_is_cut_aloud(tmp_path, capsys):
    cell = "import helper\nprint(open('data/a.txt').read() * helper.TIMES)"
    folder = Path(bug_folder(tmp_path, "loud", cell))
    (folder / "data").mkdir()
    (folder / "data/a.txt").write_text("x")
    (folder / "helper.py").write_text("TIMES = 5_000_000")
    assert main(["run", str(folder), "--out", str(tmp_path / "out")]) == 0
    assert "its middle is left out" in capsys.readouterr().err
    assert (tmp_path / "out/loud.ipynb").stat().st_size < 1_100_000


def test_a_flood_keeps_its_ends_and_never_leaves_the_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "free_memory", lambda: 600 * host.MIB)
    cell = "print('first'); get_ipython().run_cell('pass')\n"
    cell += "for _ in range(1000): print('x' * 10**6)\nprint('last')"
    folder = bug_folder(tmp_path, "loud", cell, "print('next')", "'y' * 5_000_000")
    assert main(["run", folder, "--out", str(tmp_path / "out")]) == 0
    cells = notebooks.read(tmp_path / "out/loud.ipynb").cells
    printed = "".join(output.text for output in cells[1].outputs)
    assert (printed[:7], printed[-7:]) == ("first\nx", "x\nlast\n")
    assert "[999,001,011 characters left out]" in printed
    assert cells[2].outputs[0].text == "next\n"
    assert (tmp_path / "out/loud.ipynb").stat().st_size < 2_100_000


def test_a_full_disk_keeps_the_old_file(tmp_path, monkeypatch, capsys):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    out = tmp_path / "out"
    out.mkdir()
    results.output_folder(out).write({"fine.ipynb": "the old one"})
    before = {path.name: path.read_text() for path in out.iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    assert main(["run", bug_folder(tmp_path, "fine", "1"), "--out", str(out)]) == 1
    assert "No space left on device" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in out.iterdir()} == before


def test_a_run_replaces_its_own_notebook_and_no_other(tmp_path, capsys):
    ran, out = tmp_path / "ran", tmp_path / "out"
    folder = bug_folder(tmp_path, "a", f"open({str(ran)!r}, 'a').write('x')")
    command = ["run", folder, "--out", str(out)]
    assert main(command) == main(command) == 0
    (out / ".bugbook-run.json").unlink()  # as the first release left its folders
    table = json.loads((out / "results.json").read_text())
    (out / "results.json").write_text(json.dumps(table | {"note": "mine"}))
    assert main(command) == 0
    assert json.loads((out / "results.json").read_text())["note"] == "mine"
    (out / "a.ipynb").write_text("mine")
    assert main(command) == 2
    assert "a.ipynb has been edited" in capsys.readouterr().err
    for name in (".bugbook-run.json", "results.json"):
        (out / name).unlink()
    assert main(command) == 2
    assert "a.ipynb is not bugbook's" in capsys.readouterr().err
    assert ((out / "a.ipynb").read_text(), ran.read_text()) == ("mine", "xxx")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nonesuch"], "unknown bug 'nonesuch'"),
        (["-p", "devise", "cpu"], "Did you mean 'device'?"),
        (["-p", "repeats", "many"], "repeats must be a whole number"),
        (["-p", "max_mib", "2.5"], "max_mib must be a whole number"),
        (["-p", "max_mib", "1e6"], "Lower max_mib"),
        (["--device", "gpu"], "device must be auto, cpu, cuda or cuda:N"),
        (["--device", "cuda:99"], "device cuda:99 is not there"),
        (["--device", "cpu", "-p", "device", "cuda"], "device is given twice"),
        (["--force"], "go with --update"),
        (["--update", "--device", "cpu"], "its own parameters"),
        (["--update", "--dry-gpus", "1"], "its own parameters"),
        (["--out", __file__], "it is not a folder"),
        (
            ["--out", str(discovery.PACKAGE.parents[1] / "notebooks")],
            "holds the notebooks themselves",
        ),
    ],
)
def test_bad_usage_gets_one_message_before_any_work(tmp_path, capsys, arguments, message):
    assert main(["run", "--out", str(tmp_path / "out"), *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_a_notebook_that_needs_what_the_system_lacks_is_skipped_aloud(tmp_path):
    cell = "from bugbook.core.errors import Unsupported\nraise Unsupported('it has no pages')"
    folder = bug_folder(tmp_path, "lacks", cell, "1 / 0")
    assert main(["run", folder, "--out", str(tmp_path / "out")]) == 0
    result = results.load(tmp_path / "out")["lacks"]
    assert (result.status, result.error) == ("skipped", "it has no pages")

    notebook = notebooks.read(path := Path(folder, "lacks.ipynb"))
    notebook.cells[0].execution_count = 1
    nbformat.write(notebook, path)
    command = [sys.executable, "-m", "pytest", "-p", "bugbook.pytest_plugin", "-rs"]
    printed = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    assert "1 passed, 2 skipped" in printed
    assert "it has no pages" in printed


@pytest.mark.parametrize("module", ["notebook.run", "notebook.worker", "site.build"])
def test_jupyterlabs_slow_grammar_is_not_loaded(tmp_path, module):
    (tmp_path / "rfc3987_syntax.py").write_text("raise SystemExit('it was loaded')")
    subprocess.run([sys.executable, "-c", f"import bugbook.{module}"], cwd=tmp_path, check=True)
