import math
import traceback

import pytest
import torch
from toy_torch import make_python

from bugbook.catalog.records import Repro, Symptom
from bugbook.verdict.outcome import Evidence, Outcome, Verdict

pytest.importorskip("pyflakes", reason="`bugbook new` needs pyflakes")

from bugbook.scaffold.minimize import minimize, shrink
from bugbook.triage import signature
from bugbook.verdict.runner import Runner


def run_here(source):
    try:
        with torch.random.fork_rng(devices=[]):
            exec(compile(source, "repro.py", "exec"), {"__name__": "__main__"})
    except Exception as error:
        symptom = Symptom.ASSERTION if isinstance(error, AssertionError) else Symptom.EXCEPTION
        name, stderr = type(error).__name__, traceback.format_exc()
        return Outcome(Verdict.REPRODUCED, Evidence.REAL, symptom, name, str(error), stderr=stderr)
    return Outcome(Verdict.ABSENT, Evidence.REAL)


# Each line that ends in "# noise" has to go, and every other has to stay.
SCRIPTS = {
    "the operator that fills the output stays": """\
import math  # noise
import torch
# an unrelated model  # noise
model = torch.nn.Linear(2, 2)  # noise
for _ in range(2):  # noise
    model(torch.ones(2)).sum().backward()  # noise
x = torch.ones(2)  # the input
scaled = x * math.pi  # noise
out = torch.zeros(2)
print(out, scaled)  # noise
assert x.dim() == 1  # noise
torch.add(x, 1, out=out)
assert out[0] == 3, "wrong"
print("never reached")  # noise
""",
    "so do writes through a view, and settings": """\
import torch
torch.manual_seed(0)
x = torch.zeros(4)
view = x[:2]
part = view.view(2)
y = part.add_(1)
x[3] = 5
other = torch.zeros(1).add_(1)  # noise
if x.sum() != 0.5:
    raise RuntimeError("wrong")
""",
    "so does what makes an error wrong": """\
import torch
x = torch.ones(2)
x.requires_grad_()
y = x.detach().sum()
z = x + 1  # noise
y.backward()
""",
    "a flag that is never set": """\
import torch
same = False
if torch.equal(torch.ones(1), torch.zeros(1)):
    same = True
assert same, "wrong"
""",
    "inside functions": """\
import torch
class Net(torch.nn.Module):
    def forward(self, x):
        return x + 1
@torch.no_grad()  # noise
def unused():  # noise
    return 1  # noise
def fill(t):
    print("filling")  # noise
    t += 1
def main():
    x = torch.zeros(1)
    label = "é"  # noise
    fill(x)
    torch.testing.assert_close(Net()(x), torch.tensor([9.0]), msg="wrong")
if __name__ == "__main__":
    main()
""",
    "anything may go before an internal assert": """\
import torch
x = torch.ones(2)
x = x * 2  # noise
x.add_(1)  # noise
raise RuntimeError(f"{x.dim()} INTERNAL ASSERT FAILED")
""",
}


def shrunk(source, deadline=math.inf):
    outcome, trials = run_here(source), []

    def fails(candidate):
        trials.append(candidate)
        return run_here(candidate).detail == outcome.detail

    return [source, *shrink(source, outcome, fails, deadline)][-1], trials


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_noise_goes_and_the_bug_stays(name):
    expected = [line for line in SCRIPTS[name].splitlines() if not line.endswith("# noise")]
    assert shrunk(SCRIPTS[name])[0].splitlines() == expected


def test_statements_that_share_a_line_or_empty_a_block():
    source = "import torch\na = 'é'; x = torch.ones(1); b = 2\nfor x in x: c = 3\nassert x == 2\n"
    assert shrunk(source)[0] == "import torch\nx = torch.ones(1)\nfor x in x: pass\nassert x == 2\n"


def test_a_long_script_takes_few_trials():
    noise = "".join(f"n{number + 1} = n{number} + 1\n" for number in range(300))
    needed = "import torch\nx = torch.ones(1)\n", "raise OSError(f'{x} INTERNAL ASSERT FAILED')\n"
    smallest, trials = shrunk(f"n0 = 0\n{noise}".join(needed))
    assert smallest == "".join(needed)
    assert len(trials) < 20


def test_nothing_is_tried_after_the_deadline():
    source = SCRIPTS["inside functions"]
    assert shrunk(source, deadline=0) == (source, [])


@pytest.fixture
def minimized(tmp_path, monkeypatch):
    make_python(tmp_path, body="import os\nIMPORTED_BY = os.getpid()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    def minimized(source):
        outcome = Runner().run(Repro(source))
        return minimize(Repro(source, signature.of(outcome)), outcome, Runner(), 60)

    return minimized


def test_another_failure_does_not_count(minimized):
    source = "import os\nimport torch\nn = 8\nnoise = 1\nn = 11\nos.kill(os.getpid(), n)\n"
    smaller, how = minimized(source)
    assert smaller == "import os\nimport torch\nn = 11\nos.kill(os.getpid(), n)\n"
    assert "from 6 lines to 4, and verified in a fresh process" in how


def test_a_script_that_fails_only_in_the_trials_is_not_kept(minimized):
    source = (
        "import os\nimport torch\nshared = torch.IMPORTED_BY != os.getpid()\nshared = True\n"
        "shared and os.abort()\n"
    )
    smaller, _ = minimized(source)
    assert "shared = True" in smaller
    assert Runner().run(Repro(smaller)).symptom is Symptom.SIGNAL


def test_a_script_that_passes_is_left_alone(minimized):
    source = "import torch\nnoise = 1\n"
    assert minimized(source) == (
        source,
        "Not minimized: it does not fail here, so there is no failure to keep.",
    )
