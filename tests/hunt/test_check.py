"""bugbook.check, its command, and the writing of a live operator as source."""

import copy
import dataclasses
import enum
import functools
import importlib.util
import json
import linecache
import math
import os
import platform
import re
import subprocess
import sys
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import FLOATS, INTEGERS, shapes, tensors
from torch import nn

import bugbook
from bugbook import drygpu
from bugbook.cli import main
from bugbook.core.errors import UsageError
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.experiments import Experiment, script
from bugbook.hunt.cases.literals import NoSource, literal, tensor_literal
from bugbook.hunt.cases.names import apart
from bugbook.hunt.findings.baseline import not_in
from bugbook.hunt.findings.records import Finding, Kind
from bugbook.hunt.subjects.examples import example_of
from bugbook.hunt.subjects.portable import write_out
from bugbook.hunt.subjects.targets import examples_in
from bugbook.hunt.sweep.handover import as_operator, load

pytestmark = pytest.mark.slow

FIRST_FOUR = ("wrong-device", "cpu-scalar", "negative-dim", "unwritten-output")
X = torch.arange(1.0, 7.0).view(2, 3)
SCALE = 3

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's malloc")
needs_dry = pytest.mark.skipif(bool(drygpu.obstacle()), reason=str(drygpu.obstacle()))


def cell(source, names=None):
    """Run `source` as a notebook does: in __main__, with its lines in linecache alone."""
    names = {"__name__": "__main__", "torch": torch} if names is None else names
    filename = f"<cell {hash(source)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), names)
    return names


def rebuilt(function):
    definitions, expression = write_out(function)
    return eval(expression, cell(definitions))


def test_importing_bugbook_does_not_import_torch():
    code = "import sys, bugbook, bugbook.hunt; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@needs_glibc
def test_a_torch_library_operator_from_a_notebook_gets_a_standalone_repro():
    cell(
        "@torch.library.custom_op('test_check::total', mutates_args=())\n"
        "def total(x: torch.Tensor, dim: int) -> torch.Tensor:\n"
        "    out = x.new_empty(x.size(1 - dim % 2))\n"
        "    return out.copy_(x.sum(dim)) if x.numel() else out\n"
    )
    report = bugbook.check(torch.ops.test_check.total, X, 1, detectors=FIRST_FOUR)
    (finding,) = report
    assert (finding.op, finding.detector, finding.evidence) == ("total", "unwritten-output", "real")
    assert "def total(" in finding.repro
    assert report.coverage["negative-dim"].exercised == 1
    assert "cpu-scalar        did not apply: it has fewer than two tensors" in repr(report) or (
        drygpu.obstacle() in repr(report)
    )


@needs_dry
@pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="Triton is not installed")
def test_a_triton_wrapper_that_launches_on_the_current_gpu():
    import triton
    import triton.language as tl

    names = {"__name__": "__main__", "torch": torch, "triton": triton, "tl": tl}
    cell(
        "@triton.jit\n"
        "def kernel(x, out, n, BLOCK: tl.constexpr):\n"
        "    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)\n"
        "    tl.store(out + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)\n"
        "def double(x):\n"
        "    out = torch.empty_like(x)\n"
        "    kernel[(triton.cdiv(x.numel(), 64),)](x, out, x.numel(), BLOCK=64)\n"
        "    return out\n",
        names,
    )
    with pytest.raises(AssertionError, match=r"on cuda:1>\) launches on cuda:0"):
        bugbook.assert_clean(names["double"], X, detectors=["wrong-device"])
    report = bugbook.check(names["double"], X[0], detectors=["low-precision"])
    assert report == []
    assert "has no bfloat16" in repr(report)


def test_an_operator_without_source_is_pickled_and_its_crash_is_a_finding():
    function = eval("lambda x, y, dim: os.abort() if dim == -2 else x + y", {"os": os})
    report = bugbook.check(function, X, X, dim=0, detectors=["negative-dim", "cpu-scalar"])
    (finding,) = report
    assert (finding.detector, finding.cause) == ("negative-dim", "SIGABRT")
    assert finding.repro.startswith("# First set operator_under_test to what you checked.")
    assert report.coverage["cpu-scalar"].exercised == (not drygpu.obstacle())


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
        self.layers[2].weight = self.layers[0].weight
        self.rounding = Rounding.DOWN

    def forward(self, x, dim=0):
        self.cache = getattr(self, "cache", torch.ones(3, device=x.device))
        return (self.layers(x) * self.cache).cumsum(max(dim, 0))

    def masked(self, x):
        return self.layers(x).masked_fill(torch.eye(*x.shape) > 0, 0)


class Rounding(enum.Enum):
    DOWN = "floor"


def test_what_cannot_be_pickled_is_checked_in_forks_and_warns_of_what_could_not_run():
    lock = threading.Lock()

    def locked(x, dim):
        with lock:
            return x.cumsum(dim)

    with pytest.warns(UserWarning, match="wrong-device could not run.*cannot pickle"):
        bugbook.assert_clean(locked, X.long(), 1, detectors=["wrong-device", "negative-dim"])


@needs_dry
def test_a_module_is_moved_to_each_gpu_and_nothing_that_it_caches_is_left_behind():
    report = bugbook.check(Scaled(), X, detectors=["wrong-device"])
    assert (report, report.coverage["wrong-device"].cases["held"]) == ([], 1)


class Metric(nn.Module):
    """As in torchmetrics, its state is no buffer, and moves with `.to()`."""

    def __init__(self):
        super().__init__()
        self.total = torch.zeros(3, 3)

    def _apply(self, fn):
        self.total = fn(self.total)
        return super()._apply(fn)

    def forward(self, x):
        return x[..., None].lerp(self.total, 0.5)


@needs_dry
def test_a_module_is_moved_with_its_own_to():
    report = bugbook.check(Metric(), X, detectors=["wrong-device", "low-precision"])
    assert (report, [its.exercised for its in report.coverage.values()]) == ([], [1, 1])


@needs_dry
def test_a_mask_left_on_the_cpu_fails_the_gate_with_a_repro_that_runs_as_it_says(tmp_path):
    (finding,) = report = bugbook.check(Scaled().masked, X, detectors=FIRST_FOUR)
    assert f"calls failed (reported under {finding.detector}): {finding.cause}" in repr(report)
    assert (finding.op, finding.kind) == ("Scaled.masked", Kind.ERROR_ON_VALID)
    assert repr(finding).startswith("Error on valid input: it works on the CPU but not on a GPU")
    (path := tmp_path / "script.py").write_text(finding.repro)
    command = finding.repro.split("`")[1].replace("python SCRIPT", "").split()
    ran = subprocess.run(
        [sys.executable, "-m", *command, sys.executable, path], capture_output=True, text=True
    )
    assert "on the same device" in ran.stderr


def test_tensors_that_the_caller_hid_in_a_closure_are_not_the_operators_fault():
    module, mask = Scaled(), X > 2
    assert example_of(module, (X,), {}).movable
    assert example_of(
        cell("MASK = torch.ones(3)\ndef f(x): return x * MASK")["f"], (X,), {}
    ).movable
    for function in (lambda x: module(x), lambda x: x * mask, functools.partial(torch.mul, X)):
        assert not example_of(function, (X,), {}).movable


def test_a_fault_that_needs_the_examples_own_values_is_confirmed_with_them():
    def at_seven(x, dim):
        return x.sum(dim) + (dim < 0 and bool((x == 7).any()))

    report = bugbook.check(at_seven, torch.arange(100.0), 0, detectors="negative-dim")
    assert (len(report), report.unconfirmed) == (1, [])


def test_assert_clean_fails_when_nothing_was_checked():
    with pytest.raises(AssertionError, match="Nothing was checked in operator"):
        bugbook.assert_clean(lambda x, d: x.sum(d), X, 1, detectors=["negative-dim"])


def test_assert_clean_runs_what_check_runs():
    def flat_sum(x):
        return x.as_strided((x.numel(),), (1,)).cumsum(0)

    with pytest.raises(AssertionError, match="depends on the strides"):
        bugbook.assert_clean(flat_sum, X.long())


def test_one_example_that_cannot_be_compared_fails_the_command(target, capsys):
    target.write_text(
        f"{EXAMPLES}\ndef total(x, dim): return x.sum(dim) if dim else lambda: x\n"
        "EXAMPLES = [partial(total, x, 0), partial(total, x[0], -1)]"
    )
    assert main(["check", "--detector=strides", str(target)]) == 1
    assert "its result cannot be compared: a function in it" in capsys.readouterr().err


def test_an_error_in_a_detector_is_bugbooks_and_fails_the_gate(monkeypatch):
    monkeypatch.setattr("bugbook.hunt.detectors.negative_dim.difference", lambda *_: 1 / 0)
    lock = threading.Lock()  # which keeps the check in forks, and so with the patch
    report = bugbook.check(
        lambda x, dim: lock and x.sum(dim), X.long(), 1, detectors="negative-dim"
    )
    assert report == []
    assert "an error in bugbook itself" in report.why_it_fails()[0]
    assert re.search(r"negative_dim.py:\d+: ZeroDivisionError", repr(report))


EXAMPLES = """
from functools import partial
import torch

print("loading")

def running_sum(x, dim):
    return x.cumsum(max(dim, 0))

x = torch.arange(6).view(2, 3)
EXAMPLES = [partial(running_sum, x, 1), partial(torch.sum, x, 0), partial(torch.sum, x[0], 0)]
UNCHECKED = {"fails": partial(torch.sum, x, 7), "dimless": partial(lambda x: x, x)}
"""


@pytest.fixture
def target(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "my examples.py").write_text(EXAMPLES)
    return path


def test_the_command_fails_on_what_is_new_or_unchecked(target, capsys):
    command, baseline = ["check", "--detector=negative-dim"], target.with_name("baseline.json")
    assert main([*command, str(target), "--json"]) == 1
    baseline.write_text(capsys.readouterr().out)
    (finding,) = json.loads(baseline.read_text())["findings"]
    assert finding["op"] == "running_sum"
    assert main([*command, str(target), f"--baseline={baseline}"]) == 0
    assert "No new findings in 2 operators, and 1 in the baseline" in capsys.readouterr().out
    assert main([*command, f"{target}:UNCHECKED", f"--baseline={baseline}"]) == 1
    said = capsys.readouterr().err
    assert "an example fails as it is, in fails: IndexError" in said
    assert "no detector ran on dimless, fails" in said
    assert "In the baseline, but not found now: running_sum (negative-dim)." in said


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("del EXAMPLES", "defines no EXAMPLES or op_db"),
        ("EXAMPLES = []", "lists no examples"),
        ("EXAMPLES = [(torch.sum, x)]", "lists a tuple, not a call"),
        ("EXAMPLES = [partial(lambda x: x, x)]", "a lambda has no name"),
        ("EXAMPLES += [partial(torch.Tensor.sum, x)]", "two operators are"),
        ("EXAMPLES = [partial(torch.nn.ReLU, x)]", "a module, not its class"),
        ("EXAMPLES = [partial(torch.nn.LazyLinear(1), x)]", "lazy parameters"),
        ("1 / 0", r"my examples.py:\d+ with ZeroDivisionError"),
        ("raise SystemExit", "with SystemExit"),
    ],
)
def test_a_bad_target_is_refused_with_its_cause(target, source, message):
    target.write_text(EXAMPLES + source)
    with pytest.raises(UsageError, match=message):
        examples_in([str(target)])


def test_an_opinfo_gives_a_few_examples_that_differ(target):
    pytest.importorskip("expecttest")
    target.write_text(
        "import torch\n"
        "from torch.testing._internal.opinfo.core import OpInfo, SampleInput\n"
        "def samples(op, device, dtype, requires_grad, **kwargs):\n"
        "    for shape in ([0], [2], [3], [2, 3]):\n"
        "        yield SampleInput(torch.ones(shape, dtype=dtype), dim=0)\n"
        "dtypes = torch.testing._internal.common_dtype.floating_types()\n"
        "op_db = [OpInfo('mine', op=torch.sum, dtypes=dtypes, sample_inputs_func=samples)]\n"
    )
    code = "import sys; from bugbook.hunt.subjects.targets import examples_in as read\n"
    code += "print([example.call.describe(example.name) for example in read(sys.argv[1:])])"
    # In a process of its own, since importing torch's test helpers changes its global settings.
    printed = subprocess.check_output([sys.executable, "-c", code, target], text=True)
    assert eval(printed) == ["mine(<2×3 tensor>, dim=0)", "mine(<2-element tensor>, dim=0)"]


def test_a_baseline_outlasts_another_signal_or_release_but_hides_no_other_fault():
    crash = Finding("f", "strides", "", "real", "", Kind.CRASH_ON_VALID, "SIGSEGV", "2.11")
    wrong = dataclasses.replace(crash, kind=Kind.WRONG_ANSWER, cause="the result")
    same = dataclasses.replace(crash, cause="SIGABRT", torch="2.16", detail="other values")
    others = [dataclasses.replace(wrong, **{key: "other"}) for key in ("op", "detector", "cause")]
    assert not_in([same, wrong, *others], [crash, wrong]) == others


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((X,), {}, "needs a function first"),
        ((torch.exp,), {}, "has no tensor"),
        ((torch.exp, X.to_sparse()), {}, "dense tensors"),
        ((torch.exp, X), {"detectors": ["negative_dim"]}, "Did you mean 'negative-dim'"),
        ((torch.exp, X), {"detectors": []}, "at least one detector"),
        ((eval("lambda x: x.nothing"), X), {}, "fails as it is: AttributeError"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, keywords, message):
    with pytest.raises(UsageError, match=message):
        bugbook.check(*arguments, **keywords)


def helper(x):
    return x * SCALE * math.pi


def closure(offset):
    return lambda x: helper(x) + offset


@pytest.mark.parametrize(
    "function",
    [
        helper,
        closure(torch.tensor([1.0, 2.0, 3.0])),
        (lambda x: x + 1, lambda x: x + 2)[0],
        (lambda x: x + 1, lambda x: x + 2)[1],
        (lambda: lambda x: -x)(),
        next(lambda x, k=k: x * k for k in (5, 6)),
        functools.partial(torch.sum, dim=1),
        torch.no_grad()(torch.exp).__wrapped__,
        torch.linalg.vector_norm,
        torch.Tensor.t,
        torch.nn.functional.relu,
        torch.ops.aten.neg.default,
    ],
)
def test_a_function_written_out_does_the_same(function):
    torch.testing.assert_close(rebuilt(function)(X), function(X))


def test_an_autograd_function_and_registrations_from_other_cells_are_written_out():
    names = cell("FACTOR = 7\ndef backward(ctx, grad):\n    return grad * FACTOR\n")
    cell(
        "class Scale(torch.autograd.Function):\n"
        "    @staticmethod\n"
        "    def forward(ctx, x):\n"
        "        return x + 0\n"
        "    backward = staticmethod(backward)\n"
        "@torch.library.custom_op('test_check::scale', mutates_args=())\n"
        "def scale(x: torch.Tensor) -> torch.Tensor:\n"
        "    raise NotImplementedError\n",
        names,
    )
    cell("scale.register_kernel('cpu', lambda x: x + 0)\nscale.register_autograd(backward)", names)
    for function in (names["Scale"].apply, names["scale"]):
        x = X.clone().requires_grad_()
        rebuilt(function)(x).sum().backward()
        assert x.grad.unique().tolist() == [7]


def test_what_has_no_source_says_so():
    with pytest.raises(NoSource, match="a lock cannot be written"):
        write_out(closure(threading.Lock()))


@dataclasses.dataclass
class Settings:
    scale: int


def rounded(x, rounding):
    return x.div(2, rounding_mode=rounding.value)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (Scaled(), (X,)),
        (Scaled().eval().masked, (X,)),
        (functools.partial(Scaled(), dim=1), (X,)),
        ((lambda module: lambda x: module(x))(Scaled()), (X,)),
        (nn.LSTM(3, 2), (X,)),
        (nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)), (X,)),
        (lambda x, settings: x * settings.scale, (X, Settings(2))),
        (nn.Conv1d(2, 2, 3, padding=1, padding_mode="reflect").double(), (X.double(),)),
        (rounded, (X, Rounding.DOWN)),
        (lambda x: x * x.stride(0) + x.storage_offset(), (X.T,)),
        (lambda x: x * x.stride(0) + x.storage_offset(), (X[1:, ::2].expand(4, 2),)),
    ],
)
def test_an_example_gives_the_same_as_it_is_in_a_worker_and_in_a_script(function, args, tmp_path):
    example = example_of(function, args, {})
    call = load(as_operator(example.call, example.name), tmp_path)
    expected = torch.utils._pytree.tree_leaves(copy.deepcopy(function)(*args))
    torch.testing.assert_close(call.returned(call.inputs()), expected)
    backward = call.with_backward()
    names = cell(script(gradients=Experiment(backward)))
    torch.testing.assert_close(names["gradients"], backward.run())


def test_a_scripts_own_names_keep_clear_of_the_operators(tmp_path):
    names = cell("from torch import ones as tracked, sum as list")
    cell("def op(x): return list(x + tracked(1))", names)
    call = load(as_operator(Call(names["op"], (X,), {}, "f"), "f"), tmp_path)
    (gradient,) = cell(script(result=Experiment(call.with_backward())))["result"]
    assert gradient.shape == X.shape
    assert apart("outs = 1  # as it was", "x = 1") == "outs = 1  # as it was"


@given(st.data(), shapes(max_dims=3, max_size=4), st.sampled_from([*FLOATS, *INTEGERS, torch.bool]))
def test_a_small_tensor_is_written_exactly(data, shape, dtype):
    tensor = data.draw(tensors(shape, dtype)).cpu()
    again = eval(tensor_literal(tensor, "cpu"))
    torch.testing.assert_close(again, tensor, rtol=0, atol=0, equal_nan=True)


@given(st.recursive(st.none() | st.text() | st.integers() | st.floats(allow_nan=False), st.lists))
def test_a_value_is_written_exactly(value):
    assert eval(literal(value)) == value
