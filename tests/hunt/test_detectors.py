"""Each detector flags its own bug's reenactment, and passes the fix."""

import linecache
import math
import platform
from functools import partial

import pytest
import torch

from bugbook import drygpu
from bugbook.bugs.btrifact_empty_info import faulty as faulty_lu
from bugbook.bugs.btrifact_empty_info import fix as fixed_lu
from bugbook.bugs.heaviside_cpu_scalar import faulty as faulty_heaviside
from bugbook.bugs.heaviside_cpu_scalar import fix as fixed_heaviside
from bugbook.bugs.mean_split_reduction import faulty as faulty_mean
from bugbook.bugs.mean_split_reduction import fix as fixed_mean
from bugbook.bugs.permute_negative_dims import faulty as faulty_permute
from bugbook.bugs.permute_negative_dims import fix as fixed_permute
from bugbook.bugs.rsub_wrong_device import faulty as faulty_rsub
from bugbook.bugs.rsub_wrong_device import fix as fixed_rsub
from bugbook.core import host
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun, DoesNotApply, Wrong
from bugbook.hunt.cases.dim_arguments import dim_arguments
from bugbook.hunt.cases.errors import is_internal, is_operators
from bugbook.hunt.detectors import DETECTORS
from bugbook.hunt.findings.records import Kind
from bugbook.hunt.sweep import plan
from bugbook.hunt.sweep.coverage import coverage_of
from bugbook.hunt.sweep.handover import as_operator
from bugbook.hunt.sweep.sweeping import hunt
from bugbook.hunt.sweep.workers import run_worker
from bugbook.verdict.outcome import Evidence

pytestmark = pytest.mark.slow

needs_dry = pytest.mark.skipif(bool(drygpu.obstacle()), reason=str(drygpu.obstacle()))
needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's malloc")

FIRST_FOUR = ("wrong-device", "cpu-scalar", "negative-dim", "unwritten-output")
X = torch.arange(1.0, 7.0).view(2, 3)
CUBOID = torch.arange(24.0).view(2, 3, 4).sin()
MATRICES = torch.eye(2).repeat(2, 1, 1)


def call(function, *args, **kwargs):
    return Call(function, args, kwargs, "f")


def operators(**calls):
    return tuple(as_operator(example, name) for name, example in calls.items())


@pytest.fixture(scope="module")
def report():
    examples = operators(
        faulty_rsub=call(faulty_rsub.rsub, X, 1),
        fixed_rsub=call(fixed_rsub.rsub, X, X),
        faulty_heaviside=call(faulty_heaviside.heaviside, X, X),
        fixed_heaviside=call(fixed_heaviside.heaviside, X, X),
        faulty_permute=call(faulty_permute.permute, X, (1, 0), copy=True),
        fixed_permute=call(fixed_permute.permute, X, (1, 0), copy=True),
        faulty_lu=call(faulty_lu.lu_factor, MATRICES),
        fixed_lu=call(fixed_lu.lu_factor, MATRICES),
        fixed_mean=call(fixed_mean.mean, X, 1),
    )
    job = plan.Job(plan.tasks_for(FIRST_FOUR, "cpu", 2), operators=examples, dry_gpus=2)
    return hunt(job, workers=2)


WRONG, CRASH, DRY, REAL = Kind.WRONG_ANSWER, Kind.CRASH_ON_VALID, Evidence.DRY_GPU, Evidence.REAL


@pytest.mark.parametrize(
    ("op", "detector", "kind", "evidence", "words"),
    [
        pytest.param("faulty_rsub", "wrong-device", WRONG, DRY, "on cuda:1", marks=needs_dry),
        pytest.param("faulty_heaviside", "cpu-scalar", CRASH, DRY, "is on cpu", marks=needs_dry),
        pytest.param("faulty_permute", "negative-dim", CRASH, REAL, "SIGABRT", marks=needs_glibc),
        pytest.param("faulty_lu", "unwritten-output", WRONG, REAL, "gives -1", marks=needs_glibc),
    ],
)
def test_a_reenactment_is_flagged_by_its_own_detector_alone(
    report, op, detector, kind, evidence, words
):
    findings = [finding for finding in report if finding.op == op]
    assert {finding.detector for finding in findings} == {detector}
    assert (findings[0].kind, findings[0].evidence) == (kind, evidence)
    assert words in findings[0].detail


def test_the_fixes_are_exercised_and_pass(report):
    assert [f for f in (*report, *report.unconfirmed) if f.op.startswith("fixed")] == []
    assert report.coverage["negative-dim"].exercised == 3
    if not drygpu.obstacle():
        assert report.coverage["wrong-device"].exercised == 9
        assert report.coverage["cpu-scalar"].exercised == 3


@pytest.mark.skipif(host.free_memory() < 6 * 2**30, reason="needs 6 GiB of free memory")
@pytest.mark.parametrize(("dtype", "gib"), [(torch.complex64, 3), (torch.float32, 1)], ids=str)
def test_large_index_flags_the_mean_at_the_true_limit_and_passes_the_fix(dtype, gib):
    """The second input fits only as pages of zeros."""
    x = torch.tensor([-1.0, 0.0, 1.0], dtype=dtype)  # whose own mean would hide the fault
    examples = operators(faulty=call(faulty_mean.split_mean, x), fixed=call(fixed_mean.mean, x))
    job = plan.Job(
        plan.tasks_for(["large-index"], "cpu", 0), operators=examples, large_bytes=gib * 2**30
    )
    faulty, fixed = run_worker(job)
    assert [s.finding.kind for s in faulty.suspects.values()] == [Kind.WRONG_ANSWER]
    assert not fixed.suspects
    coverage = coverage_of("large-index", [faulty, fixed])
    assert coverage.cases == {"held": 1, "refused": 0, "failed": 1, "could-not-run": 2}
    assert "2^31 elements needs more memory" in next(iter(coverage.why_cases_could_not_run))


def test_large_index_leaves_out_an_operator_whose_draws_seldom_matter():
    pool = call(torch.nn.functional.fractional_max_pool2d, torch.rand(2, 3, 9, 9), 3, (2, 3))
    case = next(DETECTORS["large-index"].cases(pool, "cpu", 2**20))
    with pytest.raises(DoesNotApply, match="random numbers"):
        case.probe()


def allocates_on_current_gpu(x):
    torch.empty(1, device=x.device.type)
    return x + 1


def on_current_gpu(x):
    return x.to(x.device.type)


def widens_beside_a_cpu_scalar(x, y):
    return x.double() if x.device != y.device and x.is_cuda else x


def checks_its_arguments(x, y):
    assert x.device == y.device
    if x.shape != y.shape:
        raise ValueError("the shapes differ")
    return x + y


@needs_dry
def test_wrong_device_sees_allocations_and_outputs_and_lets_a_refusal_pass():
    examples = operators(
        allocates=call(allocates_on_current_gpu, X),
        returns=call(on_current_gpu, X),
        refuses=call(checks_its_arguments, X, X),
        needs_cublas=call(torch.mm, X, X.T),
    )
    tasks = plan.tasks_for(["wrong-device", "cpu-scalar"], "cpu", 2)
    results = run_worker(plan.Job(tasks, operators=examples, dry_gpus=2))
    details = {r.op: [s.finding.detail for s in r.suspects.values()] for r in results}
    assert details == {
        "allocates": ["allocates(<2×3 tensor on cuda:1>) allocates on cuda:0"],
        "returns": ["returns(<2×3 tensor on cuda:1>) returns a tensor on cuda:0"],
        "refuses": [],
        "needs_cublas": [],
    }
    assert {status for its in results[-1].endings.values() for status in its} == {"could-not-run"}


@needs_dry
def test_the_scripts_of_the_gpu_detectors_fail_in_a_new_process():
    examples = operators(
        allocates=call(allocates_on_current_gpu, X),
        returns=call(on_current_gpu, X),
        widens=call(widens_beside_a_cpu_scalar, X, X),
    )
    tasks = plan.tasks_for(["wrong-device", "cpu-scalar"], "cpu", 2)
    found = hunt(plan.Job(tasks, operators=examples, dry_gpus=2), workers=1)
    assert found.unconfirmed == []
    assert {(finding.op, finding.cause) for finding in found} == {
        ("allocates", "memory is allocated on the current GPU, not the operands'"),
        ("returns", "an output is on cuda:0"),
        ("widens", "the result depends on where a scalar lives"),
    }


# The rest cannot crash, so it runs in this process.


def wrongs(detector, example):
    found = []
    for case in DETECTORS[detector].cases(example, "cpu", 2**30):
        try:
            case.probe()
        except Wrong as wrong:
            found.append(wrong)
        except (DoesNotApply, CannotRun):
            pass
        except Exception as error:
            if not is_operators(error):
                raise
    return found


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, dim):
        ctx.dim = max(dim, 0)
        return x.flip(dim)

    @staticmethod
    def backward(ctx, grad):
        return grad.flip(ctx.dim), None


def test_negative_dim_sees_a_gradient_that_a_uniform_upstream_would_hide():
    (wrong,) = wrongs("negative-dim", call(Reverse.apply, X, 1))  # 0 is right, by luck
    assert wrong.cause == "the gradient depends on the sign of a dim"
    with pytest.raises(AssertionError, match="not close"):
        exec(wrong.script, {"f": Reverse.apply})


def wraps_one_short(x, dim):
    return x.sum(dim + x.ndim - 1 if dim < 0 else dim)


def wraps_one_over(x, dim):
    return x.sum(dim + x.ndim + 1 if dim < -1 else dim, keepdim=True)[None]


def inserts(x, dim):
    shape = list(x.shape)
    shape.insert(dim, 1)
    return x.view(shape)


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (wraps_one_short, WRONG),
        (wraps_one_over, WRONG),
        (inserts, WRONG),
        (lambda x, dim: x.sum(dim) / math.prod(x.shape[dim + 1 :]), WRONG),
        (lambda x, dim: x.sum({0: 0, 1: 1, 2: 2}[dim]), Kind.ERROR_ON_VALID),
    ],
)
def test_negative_dim_tries_every_dim_under_the_one_rank_that_fits(function, kind):
    found = wrongs("negative-dim", call(function, CUBOID, 1))
    assert {wrong.kind for wrong in found} == {kind}
    with pytest.raises((AssertionError, KeyError)):
        exec(found[0].script, {"f": function})


def test_a_negative_dim_that_is_turned_down_on_purpose_was_not_checked():
    def positive_only(x, dim):
        if dim < 0:
            raise ValueError("no")
        return x.sum(dim)

    case = next(DETECTORS["negative-dim"].cases(call(positive_only, X, 1), "cpu", 0))
    with pytest.raises(CannotRun, match="takes 1 as a dim but rejects -1 with ValueError: no"):
        case.probe()


def test_negative_dim_flips_a_default_too():
    assert wrongs("negative-dim", call(lambda x, axis=-1: x.cumsum(max(axis, 0)), X))


@pytest.mark.parametrize(
    "example",
    [
        call(torch.unsqueeze, X, 0),
        call(torch.diag_embed, X, 0, dim1=0, dim2=-1),
        call(torch.cosine_similarity, X[0], X, dim=1),
        call(torch.tensordot, X, X, dims=2),
        call(torch.stack, [X, X], 2),
        call(torch.select, CUBOID, 2, 3),
        call(torch.kthvalue, CUBOID.permute(2, 1, 0), 3, 0),
        call(torch.cat, [CUBOID, CUBOID[:, :1]], 1),
        call(torch.sum, CUBOID, (0, 1)),
        call(lambda x, dim: x[..., None] * torch.arange(dim), X, 16),
        call(lambda x, dim: x.unfold(dim % x.ndim, 2, 1), CUBOID, 1),
        call(lambda x, dim: torch.rand_like(x).cumsum(dim), X, 1),
    ],
)
def test_negative_dim_lets_a_dim_count_from_another_rank(example):
    assert wrongs("negative-dim", example) == []


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        (call(torch.narrow, X, 1, 0, 1), {1: 1}),
        (call(torch.Tensor.transpose, X, 0, -1), {1: 0, 2: -1}),
        (call(torch.ops.aten.sum.dim_IntList, X, [0]), {1: [0]}),
        (call(torch.std, X, True), {}),
        (call(torch.nn.functional.softmax, X, 1), {1: 1}),
        (call(torch.nn.Softmax(1), X), {}),
        (call(partial(torch.sum, keepdim=True), X, dim=0), {"dim": 0}),
        (call(lambda x, head_dim, start_dim: x, X, 1, 1), {2: 1}),
    ],
)
def test_dims_are_found_by_their_parameters_names(example, expected):
    assert dim_arguments(example) == expected


@needs_glibc
def test_unwritten_output_sees_a_part_left_unwritten_and_not_noise():
    def skips_last(x):
        out = torch.empty_like(x)
        out[:-1] = x[:-1]
        return out

    assert wrongs("unwritten-output", call(skips_last, X))
    noise = iter(range(10**6))
    case = next(DETECTORS["unwritten-output"].cases(call(lambda x: x + next(noise), X), "cpu", 0))
    with pytest.raises(CannotRun, match="same mark"):
        case.probe()


@needs_glibc
def test_a_repro_leaves_new_memory_unmarked():
    wrong = wrongs("unwritten-output", call(torch.empty_like, torch.ones(4096)))[0]
    with pytest.raises(AssertionError, match="not close"):
        exec(wrong.script, {"f": torch.empty_like})
    torch.zeros(4096)
    assert not torch.empty(4096).isnan().all()


@needs_glibc
@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.complex32])
def test_an_output_of_a_rare_dtype_is_compared(dtype):
    assert wrongs("unwritten-output", call(lambda x: x.new_empty(4096, dtype=dtype), X))
    assert wrongs("negative-dim", call(lambda x, dim: x.cumsum(max(dim, 0)).to(dtype), X, 1))


def test_indices_into_an_emptied_batch_are_not_valid_even_as_floats():
    def valid(second):
        cases = DETECTORS["unwritten-output"].cases(call(lambda *_: X, CUBOID, second), "cpu", 0)
        return next(case for case in cases if not len(case.call.tensors[0])).valid()

    assert not valid(torch.tensor([[1.0, 0.5, 0.5, 2.5, 2.5]]))
    assert valid(torch.tensor([[0.1, 0.5, 0.5, 2.5, 2.5]]))


@pytest.mark.parametrize(
    ("function", "faulty"),
    [
        (torch.exp, False),
        (torch.sum, False),
        (lambda x: x.amax(0), False),
        (lambda x: x.flatten()[torch.arange(x.numel()) % 2**14].view_as(x), True),
        (lambda x: x.flatten()[: 2**14].sum(), True),
    ],
)
def test_large_index_learns_how_pieces_combine(monkeypatch, function, faulty):
    monkeypatch.setattr("bugbook.hunt.detectors.large_index.LIMIT", 2**17)
    found = wrongs("large-index", call(function, X))
    assert bool(found) == faulty
    for wrong in found:
        with pytest.raises(AssertionError, match="not close"):
            exec(wrong.script, {"f": function})


def test_an_assert_statement_is_a_refusal_and_a_raised_assertion_is_not():
    with pytest.raises(AssertionError) as refusal:
        checks_its_arguments(X, X.to("meta"))
    with pytest.raises(AssertionError) as internal:
        raise AssertionError("unreachable")
    exec(compile(source := "def f():\n    if 1: raise AssertionError", "<f>", "exec"), names := {})
    linecache.cache["<f>"] = (0, None, source.splitlines(keepends=True), "<f>")
    with pytest.raises(AssertionError) as on_one_line:
        names["f"]()
    assert is_internal(on_one_line.value)
    assert not is_internal(refusal.value)
    assert is_internal(internal.value)
    assert is_internal(RuntimeError("x INTERNAL ASSERT FAILED at y"))
