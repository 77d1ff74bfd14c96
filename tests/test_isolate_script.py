import ast
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from toy_torch import assert_gone, imports_by, make_python

from bugbook.host import MIB
from bugbook.isolate import script
from bugbook.isolate.process import Limits
from bugbook.isolate.script import can_share_import, run_script, run_sharing_import
from bugbook.model import Evidence, Signature, Symptom, Verdict

ANY = Signature()
ENDINGS = [
    ("pass", "absent", None, "passed"),
    ("sys.exit(0)", "absent", None, "passed"),
    ("assert __name__ == '__main__' and sys.argv == ['repro.py']", "absent", None, "passed"),
    ("assert 1 == 2, 'wrong sum'", "reproduced", "assertion", "AssertionError: wrong sum"),
    ("class Mine(AssertionError): pass\nraise Mine('x')", "reproduced", "assertion", ": x"),
    ("raise RuntimeError('one\\ntwo')", "reproduced", "exception", "RuntimeError: one"),
    ("raise KeyboardInterrupt", "reproduced", "exception", "KeyboardInterrupt"),
    ("sys.exit(3)", "reproduced", "exception", "exit status 3"),
    ("sys.exit('bad value')", "reproduced", "exception", "exit status 1: bad value"),
    ("os.abort()", "reproduced", "signal", "SIGABRT"),
    ("os.killpg(0, 11)", "reproduced", "signal", "SIGSEGV"),
    ("import atexit; atexit.register(os.abort)", "reproduced", "signal", "SIGABRT"),
    ("class A:\n def __del__(s, f=os.abort): f()\na = A()", "reproduced", "signal", "SIGABRT"),
    ("while True: pass", "reproduced", "timeout", "time limit of 2 s"),
    ("os.chdir('/'); assert False, 'moved'", "reproduced", "assertion", "moved"),
    ("os.remove('repro.py'); os.rmdir(os.getcwd())", "absent", None, "passed"),
    ("if not os.fork(): raise ValueError\nos.wait()", "absent", None, "passed"),
    ("torch.newer()", "cannot-run", None, "an API is missing"),
    ("torch.buggy()", "reproduced", "exception", "NameError"),
    ("print(volume)", "cannot-run", None, "'volume'"),
    ("def broken(:", "cannot-run", None, "cannot parse"),
    ("input()", "cannot-run", None, "reads stdin"),
    ("while True: print('x' * 1000)", "cannot-run", None, "output limit of 1 MiB"),
    ("x = b'x' * 2**28\nwhile True: pass", "cannot-run", None, "memory limit of 128 MiB"),
    ("os.kill(os.getpid(), 9)", "cannot-run", None, "killed from outside"),
]


@pytest.fixture
def python(tmp_path):
    return make_python(tmp_path / "env", "9.1.0+toy", "def buggy(): return misspelt")


@pytest.fixture(params=["fresh", "shared"])
def run(request, python):
    """Every behaviour must be the same whether or not the import is shared."""

    def fresh(sources, python=python, **options):
        return [run_script(s, ANY, Evidence.REAL, python=python, **options) for s in sources]

    def shared(sources, python=python, **options):
        scripts = [(source, ANY) for source in sources]
        return list(run_sharing_import(scripts, Evidence.REAL, python=python, **options))

    return {"fresh": fresh, "shared": shared}[request.param]


@pytest.mark.parametrize(("body", "verdict", "symptom", "detail"), ENDINGS)
def test_each_ending_has_its_verdict_and_spares_the_next_script(
    run, body, verdict, symptom, detail
):
    limits = Limits(2 if symptom == "timeout" else 60, 128 * MIB, MIB)
    sources = [f"import os, sys, torch\n{body}\n", "import torch\nprint('next')"]
    first, second = run(sources, limits=limits)
    assert (first.verdict, first.symptom) == (verdict, symptom)
    assert detail in first.detail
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
    assert outcome.verdict is Verdict.ABSENT
    assert_gone([int(outcome.stdout)])


def test_no_file_is_left_behind(run, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setenv("TMPDIR", tempfile.tempdir)
    Path(tempfile.tempdir).mkdir()
    (outcome,) = run(["import tempfile, torch\nopen('mine', 'w')\nprint(tempfile.mkdtemp())"])
    assert outcome.stdout.startswith("<scratch>/")
    assert not list(Path(tempfile.tempdir).iterdir())


def test_scripts_do_not_see_each_other(run):
    first = "import torch\ntorch.mark = 1\nopen('note', 'w')"
    second = "import os, torch\nassert not hasattr(torch, 'mark') and not os.path.exists('note')"
    assert [outcome.verdict for outcome in run([first, second])] == [Verdict.ABSENT] * 2


def test_the_import_is_not_charged_to_the_script(run, tmp_path):
    slow = make_python(tmp_path / "slow", body="import time; time.sleep(1.5)")
    assert run(["import torch"], slow, limits=Limits(seconds=1))[0].verdict is Verdict.ABSENT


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
        monkeypatch.setattr(script, "IMPORT_SECONDS", 0.5)
    for outcome in run(["import torch", "print(1)"], make_python(tmp_path / "broken", body=body)):
        assert outcome.verdict is Verdict.CANNOT_RUN
        assert outcome.detail == f"torch could not be imported ({why})"


def test_what_the_import_prints_belongs_to_every_script(run, tmp_path):
    noisy = make_python(tmp_path / "noisy", body="print('hello')")
    assert [o.stdout for o in run(["import torch; print(1)"] * 2, noisy)] == ["hello\n1\n"] * 2


def test_a_script_can_set_variables_before_it_imports_torch(tmp_path):
    python = make_python(tmp_path, body="import os; seen = os.environ.get('TORCH_LOGS')")
    source = "import os\nos.environ['TORCH_LOGS'] = 'x'\nimport torch\nassert torch.seen == 'x'"
    outcome = run_script(source, ANY, Evidence.REAL, python=python)
    assert (outcome.verdict, outcome.torch) == (Verdict.ABSENT, "1.0.0")


def test_sharing_imports_torch_once(python):
    scripts = [(f"import os, torch\n{body}", ANY) for body in ("pass", "os.abort()", "1 / 0") * 3]
    assert len(list(run_sharing_import(scripts, Evidence.REAL, python=python))) == 9
    assert imports_by(python) == 1


def test_forks_of_the_real_torch_draw_their_own_numbers_and_can_use_threads():
    source = (
        "import torch\ntorch.set_num_threads(2)\ntorch.ones(2**22).sum()\n"
        "print(torch.rand(4).tolist())"
    )
    first, second = run_sharing_import([(source, ANY)] * 2, Evidence.REAL)
    assert (first.verdict, second.verdict) == (Verdict.ABSENT, Verdict.ABSENT)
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
    assert can_share_import(source) is safe


def test_the_child_parses_on_python_3_7():
    source = Path(script.__file__).with_name("child.py").read_text()
    assert ast.parse(source, feature_version=(3, 7)).body
