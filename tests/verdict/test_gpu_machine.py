"""On a machine with GPUs: broken ones, several, and a driver that no fork can inherit.

bugbook believes here that the GPUs are real. They are dry ones, which are as strict as the driver.
"""

import importlib.util
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import nbformat
import pytest
import torch
from nbformat.v4 import new_code_cell, new_notebook
from toy_torch import make_python, wait_for

from bugbook import drygpu
from bugbook.catalog.records import Repro, Signature
from bugbook.catalog.targets import resolve
from bugbook.cli import main
from bugbook.core import host
from bugbook.core.errors import UsageError
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.sweep import plan, sweeping
from bugbook.hunt.sweep.handover import as_operator
from bugbook.hunt.sweep.workers import run_worker
from bugbook.kernels import route
from bugbook.measure import probe
from bugbook.notebook import notebooks, results
from bugbook.process import gpus, stopping
from bugbook.process.command import OUTSIDE
from bugbook.releases.job import Build
from bugbook.releases.matrix import Options
from bugbook.releases.matrix import plan as plan_matrix
from bugbook.verdict.outcome import Verdict
from bugbook.verdict.runner import Runner

pytestmark = pytest.mark.slow

X = torch.arange(6.0).view(2, 3)

needs_opinfo = pytest.mark.skipif(
    importlib.util.find_spec("expecttest") is None, reason="OpInfo needs expecttest"
)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Call it to give this test's child processes GPUs."""
    if obstacle := drygpu.obstacle():
        pytest.skip(obstacle)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # where the leases are

    def machine(count, values=False, **variables):
        for name, value in (drygpu.environment(count, values=values) | variables).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv(OUTSIDE)

    return machine


# Verdicts

USE = "torch.ones(1, device='cuda')"
WRAPPED = f"try:\n    {USE}\nexcept RuntimeError as error:\n    "
USES_A_GPU = [
    USE,
    WRAPPED + "raise ValueError('it failed') from None",
    WRAPPED + "assert 'size' in str(error)",
    WRAPPED + "print(error)",
    WRAPPED + "sys.exit(3)",
    WRAPPED + "print(error, file=sys.stderr); os.abort()",
]
ASKS_FOR_A_GPU = [
    "assert torch.cuda.is_available()",
    "ready = torch.cuda.is_available()\nassert ready\n" + USE,
    "if not torch.cuda.is_available():\n    sys.exit(0)",
    "torch.ones(1, device='cuda' if torch.cuda.is_available() else 'cpu')",
]
CPU_ONLY = "torch.ones((), requires_grad=True).backward()  # not on 'cuda'\n"


def test_a_broken_machine_is_never_a_verdict_on_the_bug(machine, monkeypatch):
    monkeypatch.setattr(Runner, "can_fork", lambda runner, repro: True)
    machine(1)
    reasons = {46: "gpu_busy", 209: "no_kernels", 35: "driver_too_old", 802: "gpu_not_ready"}
    reasons |= {803: "driver_mismatch", 804: "driver_compatibility"}
    cases = [(error, USE, Verdict.CANNOT_RUN) for error in reasons]
    cases += [(error, body, Verdict.CANNOT_RUN) for error in (46, 803) for body in USES_A_GPU]
    cases += [(802, body, Verdict.CANNOT_RUN) for body in ASKS_FOR_A_GPU]
    cases += [(35, CPU_ONLY + "assert 1", Verdict.ABSENT)]
    cases += [(804, CPU_ONLY + "assert 0", Verdict.REPRODUCED)]
    start = "import os, sys, torch\nos.environ['BUGBOOK_DRY_TROUBLE'] = '{}'\n"
    scripts = [
        Repro(start.format(error) + body, Signature(pattern=".")) for error, body, _ in cases
    ]
    # That each fork meets its own error also shows that the shared import left the driver alone.
    with Runner().sharing_import() as run:
        outcomes = list(map(run, scripts))
    for (error, body, verdict), outcome in zip(cases, outcomes, strict=True):
        assert outcome.verdict is verdict, (error, body, outcome)
        if verdict is Verdict.CANNOT_RUN:
            assert outcome.reason == reasons[error]
        else:
            assert "CUDA initialization" in outcome.stderr


NO_GPU = "import types; cuda = types.SimpleNamespace(is_available=bool, device_count=int)"


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("assert torch.cuda.is_available(), 'needs a GPU'", "cannot-run"),
        ("assert torch.cuda.is_available() and torch.cuda.device_count() > 1", "cannot-run"),
        (
            "if torch.cuda.device_count() < 2:\n    print('skip')\n    raise SystemExit",
            "cannot-run",
        ),
        ("if torch.cuda.is_available():\n    pass\nelse:\n    raise OSError", "cannot-run"),
        ("try:\n    raise OSError('no NVIDIA driver')\nexcept OSError:\n    1 / 0", "cannot-run"),
        ("if not torch.cuda.is_available():\n    1 / 0", "reproduced"),
        ("torch.cuda.is_available()\nassert False", "reproduced"),
        ("assert torch.cuda.device_count() == 1", "reproduced"),
    ],
)
def test_a_script_that_gives_up_for_want_of_a_gpu_could_not_run(tmp_path, body, verdict):
    python = make_python(tmp_path, body=NO_GPU)
    outcome = Runner(python).run(Repro(f"import torch\n{body}"))
    assert outcome.verdict == verdict


# The hunt


@needs_opinfo
def test_a_hunt_on_a_named_gpu_with_numba_installed(machine, tmp_path, monkeypatch, capsys):
    numba = tmp_path / "site" / "numba"
    numba.mkdir(parents=True)
    (numba / "__init__.py").touch()
    (numba / "cuda.py").write_text(
        "import ctypes\nis_available = lambda: ctypes.CDLL('libcuda.so.1').cuInit(0) == 0"
    )
    monkeypatch.syspath_prepend(numba.parent)
    (used := tmp_path / "used").mkdir()
    machine(3, BUGBOOK_DRY_EXCLUSIVE=str(used))  # a context leaves a file there
    command = ["hunt", "--device=cuda:2", "--op=add", "--op=sub", "--json", f"--out={tmp_path}"]
    assert main([*command, "--detector=wrong-device", "--detector=cpu-scalar"]) == 0
    coverage = json.loads(capsys.readouterr().out)["coverage"]
    assert coverage["cpu-scalar"]["exercised"] == 2
    assert "only cuda:2 was named" in next(iter(coverage["wrong-device"]["why_could_not_run"]))
    assert os.listdir(used) == ["2"]  # noqa: PTH208


@needs_opinfo
@pytest.mark.skipif(bool(drygpu.obstacle()), reason=str(drygpu.obstacle()))
def test_what_a_whole_hunt_loads_leaves_the_driver_to_its_forks():
    job = plan.Job(plan.tasks_for(["wrong-device"], "cpu", 2), dry_gpus=2, shard=(0, 400))
    first, *_ = run_worker(job)
    assert first.statuses["held"]


def test_a_bare_cuda_may_use_two_gpus():
    (task,) = plan.tasks_for(["wrong-device"], plan.parse_device("CUDA"), 0)
    assert task == plan.Task("wrong-device", "cuda:0")


def test_a_hunt_refuses_a_broken_gpu(machine, tmp_path, capsys):
    machine(1, BUGBOOK_DRY_TROUBLE="46")
    assert main(["hunt", "--device=cuda", "--op=add", f"--out={tmp_path}"]) == 2
    assert "cuda:0 cannot be used: the GPU is busy" in capsys.readouterr().err


def meets(x, error):
    if x.is_cuda and not x.numel():
        raise RuntimeError(f"CUDA error: {error}")
    return x.clone()


def test_a_gpu_that_fails_during_a_hunt_is_no_finding(machine):
    machine(1)
    errors = ("no kernel image is available", "all CUDA-capable devices are busy or unavailable")
    operators = tuple(as_operator(Call(meets, (X, e), {}, "f"), e.split()[-3]) for e in errors)
    job = plan.Job(plan.tasks_for(["unwritten-output"], "cuda:0", 0), operators=operators)
    report = sweeping.hunt(job, workers=1)
    coverage = report.coverage["unwritten-output"]
    assert (report, report.unconfirmed, coverage.cases["refused"]) == ([], [], 0)
    assert all(words in repr(coverage) for words in ("no kernels for this GPU", "GPU is busy"))
    assert report.stopped.startswith("busy: ")


# check


def in_a_session(source, folder):
    """Run `source` as a user's script, and return the JSON that it prints."""
    (path := folder / "session.py").write_text(f"import json, torch, bugbook\n{source}")
    ran = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


AFTER_A_BACKWARD_PASS = """
import threading, warnings

class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, x, dim):
        y = x * self.weight
        return 2 * y - y.detach() if dim < 0 else y  # only the gradient is wrong

module, x = Scale(), torch.ones(2, 3)
module(x, 1).sum().backward()
found = bugbook.check(module, x, dim=1, detectors=["negative-dim"])
module.lock = threading.Lock()  # which cannot be pickled
with warnings.catch_warnings(record=True) as warned:
    bugbook.assert_clean(module, x, dim=1, detectors=["negative-dim"])
print(json.dumps([[f.cause for f in found], [str(w.message) for w in warned]]))
"""


def test_gradients_are_checked_after_the_callers_backward_pass(machine, tmp_path):
    machine(1)
    causes, (warning,) = in_a_session(AFTER_A_BACKWARD_PASS, tmp_path)
    assert causes == ["the gradient depends on the sign of a dim"]
    assert "could not run on Scale: its gradients" in warning
    assert "cannot pickle" in warning


ON_THE_THIRD_GPU = """
def operator(x, y, log):
    import ctypes, os

    torch.empty(1, device="cuda" if x.is_cuda else "cpu")  # on the current GPU
    if x.is_cuda and not os.environ["CUDA_VISIBLE_DEVICES"].startswith("MIG"):
        with open(log, "a") as file:
            print(*(n for n in range(3) if ctypes.CDLL(None).dry_gpu_has_context(n)), file=file)
        if not y.is_cuda:
            raise RuntimeError("INTERNAL ASSERT FAILED")
    return x.clone()

x, log = torch.ones(2).to("cuda:2"), __file__ + ".log"
found = bugbook.check(operator, x, x, log, detectors=["wrong-device", "cpu-scalar"])
module = bugbook.check(torch.nn.Linear(2, 2).to("cuda:2"), x, detectors=["unwritten-output"])
findings = sorted([f.detector, f.evidence] for f in found)
exercised = module.coverage["unwritten-output"].exercised
print(json.dumps([findings, sorted(set(open(log).read().split())), exercised]))
"""


def test_check_uses_no_real_gpu_but_the_examples(machine, tmp_path):
    machine(3, CUDA_VISIBLE_DEVICES="0,1,2")
    findings, used, module_exercised = in_a_session(ON_THE_THIRD_GPU, tmp_path)
    assert findings == [["cpu-scalar", "real"], ["wrong-device", "dry-gpu"]]
    assert used == ["2"]
    assert module_exercised


# Notebooks

A_NOTEBOOKS_START = """
import ctypes, warnings
from bugbook.report import display
from bugbook.report.workbook import Workbook

warnings.simplefilter("error")
cards = []
display.note = lambda markdown, **records: cards.append(markdown)
book = Workbook("lerp_cpu_scalar", device={!r})
book.card()
x = torch.ones(2, 2, device=book.device, requires_grad=True)
(x @ x).backward(x.detach())
contexts = [n for n in range(3) if ctypes.CDLL(None).dry_gpu_has_context(n)]
facts = book.outcome.verdict, book.machine.gpus, contexts, torch.backends.cuda.matmul.allow_tf32
print(json.dumps([cards[0], *facts], default=str))
"""


def test_a_notebook_on_a_named_gpu_in_exclusive_mode_with_tf32_on(machine, tmp_path):
    (locks := tmp_path / "locks").mkdir()
    variables = {"BUGBOOK_DRY_EXCLUSIVE": str(locks), "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    machine(3, values=True, **variables)
    card, verdict, *facts = in_a_session(A_NOTEBOOKS_START.format("cuda:2"), tmp_path)
    assert verdict in ("reproduced", "absent"), card
    assert facts == [["cuda:2"], [2], False]
    assert os.listdir(locks) == ["2"]  # noqa: PTH208


MEASURES = """
import sys
sys.path.append(".")  # the checkout, for its tools
from tools import bench
from bugbook.report import display
from bugbook.report.workbook import Workbook

notes = []
display.note = lambda markdown, **records: notes.append(markdown)
book = Workbook("ldexp_gradient", max_mib=1, repeats=3)
cost = book.measure({"torch": torch.neg}, lambda size: torch.ones(size // 4, device=book.device))
cost.table()
*_, largest = cost.memory().data["points"]["torch"]
rows = [] if book.machine.dry else bench._row(bench.cases()[0], book.device, 2**26, 1.0)
print(json.dumps([notes[0], largest, bool(cost.time().data), len(rows)]))
"""


@pytest.mark.parametrize("believed_real", [False, True])
def test_times_come_from_a_real_gpu_alone(machine, monkeypatch, tmp_path, believed_real):
    machine(1, values=True)
    if not believed_real:
        monkeypatch.setenv(OUTSIDE, "{}")
    table, point, plotted, columns = in_a_session(MEASURES, tmp_path)
    assert point["peak_bytes"] == point["input_bytes"] == 2**20
    assert ("evidence: dry-gpu" in table) is not believed_real
    assert ["time" in table, bool(point["seconds"]), plotted, bool(columns)] == [believed_real] * 4


CARDS = """
from bugbook.report import display
from bugbook.report.workbook import Workbook

cards = []
display.note = lambda markdown, **records: cards.append([records["hardware"], records["device"]])
for name in ("ldexp_gradient", "lerp_cpu_scalar"):
    Workbook(name).card()
print(json.dumps(cards))
"""


def test_a_result_names_the_hardware_that_did_its_work(machine, tmp_path):
    machine(1, values=True)
    assert in_a_session(CARDS, tmp_path) == [[host.processor_name(), "cpu"], ["Dry GPU", "cuda:0"]]


def test_an_allocator_that_counts_nothing_is_refused(machine, monkeypatch):
    machine(1)
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync")
    with pytest.raises(UsageError, match="cudaMallocAsync does not count"):
        probe.describe("cuda", {})


def test_a_t4_skips_the_benchmark_and_says_why(machine):
    machine(1, values=True, BUGBOOK_DRY_CAPABILITY="75")
    ran = subprocess.run([sys.executable, "-m", "tools.bench"], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, f"Skipped on Dry GPU, because {route.OLD_GPU}.\n")


def test_a_notebook_with_an_old_driver_says_so_and_warns_of_nothing(machine, tmp_path):
    machine(1, BUGBOOK_DRY_TROUBLE="35")
    card, verdict, used, *_ = in_a_session(A_NOTEBOOKS_START.format("auto"), tmp_path)
    assert (verdict, used) == ("cannot-run", [])
    assert "the GPU driver is too old" in card
    assert "The bug on 1 dry GPU" in card


# Leases


def visible(count, device="auto"):
    with gpus.lease(count, device) as env:
        return env.get("CUDA_VISIBLE_DEVICES")


def test_a_lease_is_from_the_visible_gpus(machine):
    machine(4, CUDA_VISIBLE_DEVICES="3,1")
    assert [visible(count) for count in (0, 1, 2, 9)] == [None, "3", "3,1", "3,1"]
    assert [visible(2, device) for device in ("cuda:1", "cuda:2", "cpu")] == ["1", None, None]
    with gpus.lease(1):
        assert visible(1) == "1"


def test_a_broken_driver_has_nothing_to_lease(machine):
    machine(2, BUGBOOK_DRY_TROUBLE="803")
    assert visible(1) is None


def test_a_job_waits_for_a_gpu_and_can_be_stopped(machine, monkeypatch):
    machine(2)
    waits, stop = [], threading.Event()
    monkeypatch.setattr(gpus, "_say_once", waits.append)

    def stoppable():
        with stopping.stop_on(stop):
            return visible(1, "cuda:0")

    with ThreadPoolExecutor(2) as pool, ExitStack() as held:
        held.enter_context(gpus.lease(1))
        stopped = pool.submit(stoppable)
        wait_for(lambda: waits)
        both = pool.submit(visible, 2)
        stop.set()
        assert isinstance(stopped.exception(60), stopping.Stopped)
        assert not both.done()
        held.close()
        assert both.result(60) == "MIG-dry0,MIG-dry1"


def test_a_jobs_own_jobs_do_not_wait_for_it(machine, monkeypatch):
    machine(2)
    monkeypatch.setattr(gpus, "_say_once", pytest.fail)
    with gpus.lease(1) as env:
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        assert visible(1) == "MIG-dry0"


# Prints its GPUs, once as many jobs as there are meant to be have started.
MEET = """
import os, tempfile, time
tempfile.mkstemp(dir={0!r})
while len(os.listdir({0!r})) < {1}:
    time.sleep(0.02)
print(os.environ["CUDA_" + "VISIBLE_DEVICES"], end="")  # a script that names it gets every GPU
"""


def meeting(folder, jobs):
    (folder / "started").mkdir()
    return MEET.format(str(folder / "started"), jobs)


def test_matrix_jobs_at_once_get_a_gpu_each(machine, tmp_path, capsys):
    machine(2)
    names = [tmp_path / "a.py", tmp_path / "b.py"]
    source = meeting(tmp_path, 2)
    for name in names:
        name.write_text(source)
    python = make_python(tmp_path / "toy")
    assert main(["matrix", *map(str, names), f"--python={python}", "--jobs=2", "--json"]) == 0
    printed = [result["stdout"] for result in json.loads(capsys.readouterr().out)["results"]]
    assert sorted(printed) == ["MIG-dry0", "MIG-dry1"]


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("torch.ones(1)", 0),
        ("torch.ones(1).cuda()", 1),
        ("torch.ones(1, device='cuda', dtype=float).to('cuda', torch.half)", 1),
        ("torch.ones(1, device='cuda:1')", 2),
        ("torch.ones(1).cuda(1)", sys.maxsize),
        ("torch.device('cuda', rank)", sys.maxsize),
        ("torch.nn.DataParallel(model).cuda()", sys.maxsize),
    ],
)
def test_a_script_gets_the_gpus_that_it_may_use(tmp_path, source, count):
    (tmp_path / "a.py").write_text(source)
    (batch,) = plan_matrix([resolve(str(tmp_path / "a.py"))], [Build()], Options(), 1)
    assert batch.gpus == count


def report(folder, source, count):
    folder.mkdir()
    toml = f'format = 1\nid = "{folder.name}"\ntitle = "t"\ngpus = {count}\n'
    (folder / "bug.toml").write_text(toml)
    cells = [new_code_cell("device = 'auto'", metadata={"tags": ["parameters"]})]
    cells.append(new_code_cell(f"{source}\nprint('', device, end='')"))
    nbformat.write(new_notebook(cells=cells), folder / f"{folder.name}.ipynb")
    return str(folder)


def printed_by(notebook):
    return "".join(output.text for output in notebooks.read(notebook).cells[-1].outputs).split()


def test_notebooks_at_once_get_the_gpus_that_they_need(machine, tmp_path):
    machine(3, CUDA_VISIBLE_DEVICES="0,1,2")
    source, out = meeting(tmp_path, 2), tmp_path / "out"
    folders = [report(tmp_path / name, source, count) for name, count in (("one", 0), ("two", 2))]
    assert main(["run", *folders, "--jobs=2", f"--out={out}"]) == 0
    one, two = (printed_by(out / f"{name}.ipynb")[0].split(",") for name in ("one", "two"))
    assert (len(one), sorted(one + two)) == (1, ["0", "1", "2"])

    assert main(["run", folders[1], "--dry-gpus=1", "--device=cpu", f"--out={out}"]) == 2
    assert main(["run", folders[1], "--dry-gpus=1", f"--out={out}"]) == 0
    assert printed_by(out / "two.ipynb") == ["MIG-dry0", "cuda"]

    assert main(["run", folders[1], "--device=cuda:2", f"--out={out}"]) == 0
    assert printed_by(out / "two.ipynb") == ["2", "cuda:0"]
    assert results.load(out)["two"].parameters == {"device": "cuda:2"}
