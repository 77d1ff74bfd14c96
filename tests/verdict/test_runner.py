import ast
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from toy_torch import assert_gone, imports_by, make_python

from bugbook.catalog.records import Bundle, Repro, Symptom
from bugbook.core.host import MIB
from bugbook.process import channel, checks, child, script_runner
from bugbook.verdict import interpreter
from bugbook.verdict.outcome import Verdict
from bugbook.verdict.reasons import Reason
from bugbook.verdict.runner import Runner

pytestmark = pytest.mark.slow

# A script, its verdict and symptom, and how its reason, or else its failure, begins.
ENDINGS = [
    ("pass", "cannot-run", None, "checks_nothing"),
    ("assert True\nsys.exit(0)", "absent", None, ""),
    ("assert sys.argv == ['repro.py'] and globals()['__name__'] == '__main__'", "absent", None, ""),
    ("assert 1 == 2, 'wrong sum'", "reproduced", "assertion", "AssertionError: wrong sum"),
    (
        "class Mine(AssertionError): pass\nraise Mine('x')",
        "reproduced",
        "assertion",
        "AssertionError: x",
    ),
    ("raise RuntimeError('one\\ntwo')", "reproduced", "exception", "RuntimeError: one"),
    ("raise KeyboardInterrupt", "cannot-run", None, "stopped KeyboardInterrupt"),
    ("os.kill(os.getpid(), 15)", "cannot-run", None, "stopped SIGTERM"),
    ("os.killpg(0, 1)", "cannot-run", None, "stopped SIGHUP"),
    ("os._exit(0)\nassert False", "cannot-run", None, "left_early"),
    ("assert True\nos._exit(0)", "absent", None, ""),
    ("open('/dev/full', 'wb', 0).write(b'x')", "cannot-run", None, "disk_full"),
    ("sys.exit(3)", "reproduced", "exception", "exit status 3"),
    ("sys.exit('bad value')", "reproduced", "exception", "exit status 1: bad value"),
    ("os.abort()", "reproduced", "signal", "SIGABRT"),
    ("os.killpg(0, 11)", "reproduced", "signal", "SIGSEGV"),
    ("import atexit; atexit.register(os.abort)", "reproduced", "signal", "SIGABRT"),
    ("class A:\n def __del__(s, f=os.abort): f()\na = A()", "reproduced", "signal", "SIGABRT"),
    ("while True: pass", "cannot-run", None, "time_limit 2 s"),
    ("os.chdir('/'); assert False, 'moved'", "reproduced", "assertion", "AssertionError: moved"),
    ("os.remove('repro.py'); os.rmdir(os.getcwd()); assert 1", "absent", None, ""),
    ("if not os.fork(): raise ValueError\nassert os.wait()", "absent", None, ""),
    ("torch.newer()", "cannot-run", None, "missing_api"),
    ("torch.buggy()", "reproduced", "exception", "NameError"),
    ("print(volume)", "cannot-run", None, "undefined_name"),
    ("import builtins; builtins.open = None\nprint(volume)", "cannot-run", None, "undefined_name"),
    ("import builtins; builtins.open = None\nassert True", "absent", None, ""),
    ("def broken(:", "cannot-run", None, "syntax"),
    ("input()", "cannot-run", None, "reads_stdin"),
    ("while True: print('x' * 1000)", "cannot-run", None, "output_limit 4 MiB"),
    ("x = b'x' * 2**28\nwhile True: pass", "cannot-run", None, "memory_limit 128 MiB"),
    ("os.kill(os.getpid(), 9)", "cannot-run", None, "killed"),
]


@pytest.fixture
def python(tmp_path):
    return make_python(tmp_path / "env", "9.1.0+toy", "def buggy(): return misspelt")


@pytest.fixture(params=["fresh", "shared"])
def run(request, python, monkeypatch):
    """Every behaviour must be the same whether or not the import is shared."""
    monkeypatch.setattr(Runner, "can_fork", lambda runner, repro: request.param == "shared")

    def run(sources, python=python, seconds=60, memory_bytes=None):
        with Runner(python, memory_bytes=memory_bytes).sharing_import() as one:
            return [one(Repro(source, seconds=seconds)) for source in sources]

    return run


@pytest.mark.parametrize(("body", "verdict", "symptom", "detail"), ENDINGS)
def test_each_ending_has_its_verdict_and_spares_the_next_script(
    run, body, verdict, symptom, detail
):
    sources = [f"import os, sys, torch\n{body}\n", "import torch\nprint('next')\nassert torch"]
    first, second = run(
        sources, seconds=2 if "time_limit" in detail else 60, memory_bytes=128 * MIB
    )
    assert (first.verdict, first.symptom) == (verdict, symptom)
    why = f"{first.reason} {first.about or first.error}" if first.reason else first.failure
    assert why.startswith(detail)
    assert (second.verdict, second.stdout, second.stderr) == (Verdict.ABSENT, "next\n", "")
    assert second.torch == "9.1.0+toy"


def test_the_traceback_is_the_scripts_own(run):
    (outcome,) = run(["import torch\nprint('so far')\nassert False"])
    assert outcome.stdout == "so far\n"
    assert outcome.stderr.splitlines()[1] == '  File "repro.py", line 3, in <module>'


def test_asserts_survive_pythonoptimize(run, monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    assert run(["import torch\nassert False"])[0].symptom is Symptom.ASSERTION


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to an ancestor")
def test_a_daemon_that_hides_is_killed(run):
    source = (
        "import subprocess, torch\n"
        "print(subprocess.Popen(['/bin/sleep', '600'], env={}, start_new_session=True).pid)"
    )
    (outcome,) = run([source])
    assert outcome.ran_to_its_end
    assert_gone([int(outcome.stdout)])


def test_no_file_is_left_behind(run, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setenv("TMPDIR", tempfile.tempdir)
    Path(tempfile.tempdir).mkdir()
    (outcome,) = run(["import tempfile, torch\nopen('mine', 'w')\nprint(tempfile.mkdtemp())"])
    assert outcome.stdout.startswith("<scratch>/")
    assert not list(Path(tempfile.tempdir).iterdir())


def test_scripts_do_not_see_each_other(run):
    first = "import torch\ntorch.mark = 1\nassert open('note', 'w')"
    second = "import os, torch\nassert not hasattr(torch, 'mark') and not os.path.exists('note')"
    assert [outcome.verdict for outcome in run([first, second])] == [Verdict.ABSENT] * 2


def test_the_import_is_not_charged_to_the_script(run, tmp_path):
    slow = make_python(tmp_path / "slow", body="import time; time.sleep(1.5)")
    assert run(["import torch\nassert torch"], slow, seconds=1)[0].verdict is Verdict.ABSENT


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("raise OSError('no libmkl')", "OSError: no libmkl"),
        ("import os; os.abort()", "SIGABRT"),
        ("import time; time.sleep(600)", "it took too long"),
    ],
)
def test_a_torch_that_does_not_import_is_not_a_bug(run, tmp_path, monkeypatch, body, why):
    if "sleep" in body:
        monkeypatch.setattr(interpreter, "IMPORT_SECONDS", 0.5)
    for outcome in run(["import torch", "print(1)"], make_python(tmp_path / "broken", body=body)):
        assert outcome.verdict is Verdict.CANNOT_RUN
        assert outcome.detail == f"torch could not be imported ({why})"


def test_what_the_import_prints_belongs_to_every_script(run, tmp_path):
    noisy = make_python(tmp_path / "noisy", body="print('hello')")
    assert [o.stdout for o in run(["import torch; print(1)"] * 2, noisy)] == ["hello\n1\n"] * 2


def test_a_script_can_set_variables_before_it_imports_torch(tmp_path):
    python = make_python(tmp_path, body="import os; seen = os.environ.get('TORCH_LOGS')")
    source = "import os\nos.environ['TORCH_LOGS'] = 'x'\nimport torch\nassert torch.seen == 'x'"
    outcome = Runner(python).run(Repro(source))
    assert (outcome.verdict, outcome.torch) == (Verdict.ABSENT, "1.0.0")


def test_a_crash_while_python_unloads_is_seen(run, tmp_path):
    body = "import os\nclass A:\n def __del__(s, f=os.abort): s.armed and f()\na = A()\na.armed = 0"
    (outcome,) = run(["import torch\ntorch.a.armed = 1"], make_python(tmp_path / "b", body=body))
    assert (outcome.verdict, outcome.error) == (Verdict.REPRODUCED, "SIGABRT")


def test_sharing_imports_torch_once(python):
    with Runner(python).sharing_import() as run:
        for body in ("assert 1", "os.abort()", "1 / 0") * 3:
            assert run(Repro(f"import os, torch\n{body}")).verdict is not Verdict.CANNOT_RUN
    assert imports_by(python) == 1


def test_forks_of_the_real_torch_draw_their_own_numbers_and_can_use_threads():
    source = (
        "import torch\ntorch.set_num_threads(2)\ntorch.ones(2**22).sum()\n"
        "print(torch.rand(4).tolist())"
    )
    with Runner().sharing_import() as run:
        first, second = run(Repro(source)), run(Repro(source))
    assert (first.ran_to_its_end, second.ran_to_its_end) == (True, True)
    assert first.torch == torch.__version__
    assert first.stdout != second.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="the import is shared on Linux only")
@pytest.mark.parametrize(
    ("source", "safe"),
    [
        ('"""On CUDA too."""\nimport math\nimport torch.nn as nn\nprint(1)  # cuda', True),
        ("from torch import nn\nimport numpy", True),
        ("import numpy\nimport torch", False),
        ("import os\nos.environ['A'] = '1'\nimport torch", False),
        ("import warnings\nwarnings.simplefilter('error')\nimport torch", False),
        ("import torch\ntorch.ones(1).cuda()", False),
        ("import torch.multiprocessing", False),
        ("print(1)", False),
        ("import torch(", False),
    ],
)
def test_which_scripts_can_share_an_import(source, safe):
    assert Runner().can_fork(Repro(source)) is safe


@pytest.mark.parametrize("module", [channel, checks, child, script_runner])
def test_the_child_parses_on_python_3_7(module):
    source = Path(module.__file__).read_text()
    assert ast.parse(source, feature_version=(3, 7)).body


@pytest.mark.parametrize("ending", ["", "assert False", "os.abort()"])
def test_usage_is_the_repros_own(tmp_path, ending):
    """Not this large process's peak, nor the import's, and not lost in a crash."""
    heavy = "import time\ntime.sleep(0.2)\nheld = b'x' * (30 << 20)"
    python = make_python(tmp_path, body=heavy)
    source = f"import os\nimport torch\nimport time\nb'x' * (len(os.sep) + (60 << 20))\n{ending}"
    used = Runner(python).run(Repro(source)).usage
    assert used.import_seconds >= 0.2
    assert 30 * MIB < used.import_bytes < 60 * MIB
    assert used.peak_bytes - used.import_bytes == pytest.approx(60 * MIB, abs=5 * MIB)
    assert used.gpu_bytes is None


def test_a_repro_has_its_variables_files_and_helper_modules(python):
    files = {"shared.py": b"a = 1", "bugs/x/near.py": b"b = 2", "data/c.txt": b"3"}
    source = (
        "import os, torch, near, shared\n"
        "print(shared.a, near.b, open('../../data/c.txt').read(), os.getenv('D'))"
    )
    repro = Repro(source, env={"D": "4"}, bundle=Bundle(files, "bugs/x"))
    assert Runner(python).run(repro).stdout == "1 2 3 4\n"
    assert not Runner().can_fork(Repro("import torch, near", bundle=Bundle(files)))


def test_a_stand_in_may_call_the_function_that_it_replaces(python):
    files = {"fix.py": b"import math\ndef sqrt(x): return math.sqrt(abs(x))"}
    source = "from math import sqrt\nprint(sqrt(-4))"
    repro = Repro(source, bundle=Bundle(files), replaces={"math.sqrt": "fix:sqrt"})
    assert Runner(python).run(repro).stdout == "2.0\n"


@pytest.mark.parametrize(
    ("ending", "failure"), [("pass", ""), ("raise KeyError", "KeyError"), ("os.abort()", "SIGABRT")]
)
def test_the_first_rank_to_fail_decides_and_the_others_are_stopped(python, ending, failure):
    source = (
        "import os, time, torch\nassert os.environ['WORLD_SIZE'] == '3'\n"
        f"if os.environ['RANK'] == '2': {ending}\nelse: time.sleep({600 if failure else 0})"
    )
    outcome = Runner(python).run(Repro(source, ranks=3))
    assert (outcome.error, outcome.reason) == (failure, None)


def test_ranks_meet_over_gloo():
    source = (
        "import torch\nimport torch.distributed as dist\ndist.init_process_group('gloo')\n"
        "dist.all_reduce(x := torch.ones(1))\nassert dist.get_rank() == 0, x.item()\ndist.barrier()"
    )
    assert Runner().run(Repro(source, ranks=2)).failure == "AssertionError: 2.0"


@pytest.mark.skipif(sys.platform != "linux", reason="macOS has mps")
def test_a_missing_device_or_a_workers_obstacle_is_no_bug_of_the_real_torch(monkeypatch):
    monkeypatch.setattr(Runner, "can_fork", lambda runner, repro: True)
    spawn = (
        "def work(rank):\n    {}\ntorch.multiprocessing.start_processes(work, start_method='fork')"
    )
    expected = {
        **{
            f"torch.ones(1, device={d!r})": Reason.NO_DEVICE
            for d in ("mps", "xpu", "xla", "vulkan")
        },
        spawn.format("import nonesuch"): Reason.MISSING_MODULE,
        spawn.format("torch.ones(1, device='mps')"): Reason.NO_DEVICE,
        spawn.format("assert torch.cuda.device_count() > 99"): Reason.ASKS_FOR_GPU,
        spawn.format("torch.nonesuch()"): Reason.MISSING_API,
        spawn.format("assert False, 'out of memory'"): None,
    }
    with Runner().sharing_import() as run:
        for body, reason in expected.items():
            outcome = run(Repro(f"import torch\n{body}"))
            assert (outcome.reason, bool(outcome.error)) == (reason, True), outcome.stderr
