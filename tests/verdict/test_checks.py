"""A pass is a check that was seen to run and to pass."""

import pytest
from toy_torch import make_python

from bugbook.catalog.records import Bundle, Repro, Signature, Symptom
from bugbook.verdict.runner import Runner

pytestmark = pytest.mark.slow

CASE = (
    "import unittest\nclass T(unittest.TestCase):\n"
    "    def test(self):\n        self.assertEqual(2, {n})\n"
)
WORK = "def work():\n    assert 2 == {n}\n"
PROCESS = (
    WORK + "if __name__ == '__main__':\n    import multiprocessing\n"
    "    p = multiprocessing.get_context('METHOD').Process(target=work)\n"
    "    p.start()\n    p.join()"
)
# Each passes with n=2, and fails with n=3.
WITH_ANY_TORCH = {
    "a raise": "if 2 != {n}:\n    raise ValueError('they differ')",
    "an exit": "import sys\nsys.exit(0 if 2 == {n} else 1)",
    "caught": "try:\n    assert 2 == {n}\nexcept Exception as error:\n    print(repr(error))",
    "a missing error": "try:\n    1 / ({n} - 2)\nexcept ZeroDivisionError:\n    pass\n"
    "else:\n    assert False",
    "an error that is examined": "try:\n    raise KeyError({n})\nexcept KeyError as error:\n"
    "    if error.args != (2,):\n        raise",
    "a helper": "import helper\nhelper.same(2, {n})",
    "a test that nothing calls": "def test_sum():\n    assert 2 == {n}",
    "unittest, not run": CASE,
    "unittest.main": CASE + "unittest.main()",
    "unittest, no exit": CASE + "unittest.main(exit=False)",
    "a thread": WORK + "import threading\nthreading.Thread(target=work).start()",
    "a future": WORK
    + "import concurrent.futures as f\nf.ThreadPoolExecutor().submit(work).exception()",
    "a fork": PROCESS.replace("METHOD", "fork"),
}
WITH_THE_REAL_ONE = {
    "an alias": "from torch.testing import assert_close as same\nsame(2, {n})",
    "NumPy": "import numpy\nnumpy.testing.assert_equal(2, {n})",
    "pytest.main": "import pytest\ndef test_sum():\n    assert 2 == {n}\n"
    "if __name__ == '__main__':\n    pytest.main([__file__, '-q'])",
    "pytest, not run": "import pytest\n@pytest.mark.parametrize('n', [2, {n}])\n"
    "def test_sum(n):\n    assert 2 == n",
    "a spawn": PROCESS.replace("METHOD", "spawn"),
    "compiled": "@torch.compile(fullgraph=True, backend='eager')\ndef f(x):\n"
    "    assert x.ndim == 1\n    return x + 1\nassert f(torch.ones(1)) == {n}",
}
HELPER = Bundle({"helper.py": b"def same(a, b):\n    assert a == b\n"})
CRASH = Signature((Symptom.SIGNAL,))


@pytest.fixture
def run(tmp_path):
    runner = Runner(make_python(tmp_path))
    return lambda code, *signature: runner.run(
        Repro(f"import torch\n{code}", *signature, bundle=HELPER)
    )


@pytest.fixture(scope="module")
def run_on_the_real_torch():
    with Runner().sharing_import() as run:
        yield lambda code, *signature: run(Repro(f"import torch\n{code}", *signature))


@pytest.mark.parametrize("name", [*WITH_ANY_TORCH, *WITH_THE_REAL_ONE])
def test_each_kind_of_check_is_seen_to_pass_and_to_fail(name, request):
    run = request.getfixturevalue("run" if name in WITH_ANY_TORCH else "run_on_the_real_torch")
    outcomes = [run((WITH_ANY_TORCH | WITH_THE_REAL_ONE)[name].format(n=n)) for n in (2, 3)]
    assert [outcome.verdict for outcome in outcomes] == ["absent", "reproduced"], outcomes


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("print('this should raise')", "checks_nothing"),
        ("class Net:\n    def __init__(self):\n        assert 1\nNet()", "checks_nothing"),
        ("def check():\n    assert False", "checks_not_run"),
        ("assert 1\nif torch:\n    raise SystemExit\nassert False", "left_early"),
        (CASE.replace("self.assertEqual(2, {n})", "self.skipTest('no')"), "skipped"),
        (CASE.replace("self.assertEqual(2, {n})", "import nowhere"), "missing_module"),
        (
            "assert 1\ntry:\n    import nowhere\n    assert 0\nexcept ImportError:\n    pass",
            "missing_module",
        ),
        ("try:\n    assert 0\nexcept AssertionError:\n    pass\nassert 1", "caught"),
        ("assert torch.__version__ > '0'", "checks_nothing"),
        ("assert torch.__version__ < '0'", "asks_for_release"),
        ("def test_a(): print(1)\ndef test_b(): assert False\ntest_a()", "checks_not_run"),
        ("model = ...\nmodel()", "undefined_name"),
        ("int('typo')\nassert 1", "unclaimed"),
    ],
)
def test_a_check_that_did_not_decide_gives_no_verdict(run, code, reason):
    outcome = run(code)
    assert (outcome.verdict, outcome.reason) == ("cannot-run", reason)


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("print('fine')", "absent"),
        ("try:\n    int('x')\nexcept ValueError:\n    pass", "cannot-run"),
        ("import subprocess\nsubprocess.run('kill -SEGV $$', shell=True)", "reproduced"),
    ],
)
def test_a_claimed_crash_needs_no_check(run, code, verdict):
    assert run(code, CRASH).verdict == verdict


def test_a_pass_without_the_device_clears_nothing(run_on_the_real_torch):
    code = "assert torch.ones(1)\nif torch.backends.mps.is_available():\n    assert False"
    assert run_on_the_real_torch(code).reason == "no_device"
