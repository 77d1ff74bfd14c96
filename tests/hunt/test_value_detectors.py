"""The detectors that judge values and costs: each flags planted faults, and passes their twins."""

import functools
import re
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_expected_inline
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from bugbook.hunt.cases import Kind
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun, DoesNotApply, Wrong
from bugbook.hunt.cases.errors import is_ordinary_error
from bugbook.hunt.detectors import DETECTORS


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)))


X, IMAGES = randn(3, 4), randn(2, 4, 3, 3)


def verdicts(detector, call, first_only=False):
    """How many cases held, and what was wrong in the others, by cause."""
    held, wrong = 0, {}
    cases = detector if callable(detector) else DETECTORS[detector].cases
    for case in cases(call, "cpu", 0):
        try:
            case.probe()
            held += 1
        except Wrong as found:
            wrong.setdefault(found.cause, found)
            if first_only:
                break
        except Exception as error:
            if not (isinstance(error, DoesNotApply) or is_ordinary_error(error)):
                raise
    return held, wrong


def call_of(function, *args, **kwargs):
    if isinstance(function, torch.nn.Module):
        return Call.of_module(function, args, kwargs, "planted")
    return Call(function, args, kwargs, "planted")


def operator(forward, backward):
    """`backward` gets the upstream gradient, the inputs, and what `forward` returned beside."""

    class Planted(Function):
        @staticmethod
        def forward(ctx, *inputs):
            result, ctx.kept = forward(*inputs)
            ctx.save_for_backward(*inputs)
            return result

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors, ctx.kept)

    return Planted.apply


def doubling(backward):
    return operator(lambda x: (2 * x, None), lambda grad, x, _: backward(grad))


def as_if_contiguous(x):
    """What a kernel sees that takes the data pointer and no strides."""
    fits = x.untyped_storage().nbytes() >= (x.storage_offset() + x.numel()) * x.itemsize
    return x.as_strided(x.shape, torch.empty(x.shape).stride()) if fits else x


def forgets_offset(x):
    return 2 * x.detach().as_strided(x.shape, x.stride(), 0)


def writes_out_in_order(x, out=None):
    if out is None:
        return 2 * x
    as_if_contiguous(out).copy_(2 * x)
    return out


def updates_a_copy_(x):
    x.detach().contiguous().mul_(2)


def halves_in_secret(x):
    x.data.div_(2)
    return x + 1


def halves_(x):
    return halves_in_secret(x)


def scribbles_if_double(x):
    wide = x.data.double()
    return wide.mul_(2).sum()


def one_pass_variance(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2


def sums_in_a_loop(x):
    total = torch.zeros_like(x[0])
    for row in x.unbind():
        total = total + row
    return total


def running_total(x):
    """As a kernel adds up the rows, one after another."""
    rows = x.detach().to(torch.promote_types(x.dtype, torch.float32))
    return torch.from_numpy(rows.numpy().cumsum(0)[-1]).to(x.dtype)


def rms_norm(x, inner=None):
    wide = x.to(inner or x.dtype)
    return (wide * wide.square().mean(-1, keepdim=True).rsqrt()).to(x.dtype)


def expanded_distances(a, b):
    return (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T


def ldexp_in_integers(grad, x, exponent, _):
    return grad * 2 ** exponent.clamp(min=0) * (exponent >= 0), None


class RefusesTwice(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.kept = x.exp()
        return ctx.kept.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        return grad * ctx.kept


class Scales(torch.nn.Module):
    def __init__(self, multiply):
        super().__init__()
        self.weight, self.multiply = torch.nn.Parameter(randn(4)), multiply

    def forward(self, x):
        return self.multiply(x, self.weight)


def product(weight_backward):
    return operator(lambda x, w: (x * w, None), lambda g, x, w, _: (g * w, weight_backward(g * x)))


EXP = lambda x: (x.exp(), x.exp())  # noqa: E731
LDEXP = lambda x, exponent: (x * 2.0 ** exponent.to(x.dtype), None)  # noqa: E731
EXPONENTS = torch.arange(4)

# The detector, a part of the cause, the faulty function, its correct twin, and their arguments.
PLANTED = {
    "reads in order": (
        "strides",
        "result depends on the strides of an input",
        lambda x, y: x + as_if_contiguous(y.detach()),
        lambda x, y: x + as_if_contiguous(y.detach().contiguous()),
        (X, X),
    ),
    "forgets the offset": ("strides", "an input", forgets_offset, lambda x: 2 * x, (X,)),
    "writes out= in order": ("strides", "of out=", writes_out_in_order, torch.neg, (X,)),
    "updates a copy": ("strides", "an input", updates_a_copy_, lambda x: x.detach().mul_(2), (X,)),
    "reads the gradient in order": (
        "strides",
        "gradient depends on the strides of the upstream gradient",
        doubling(lambda grad: 2 * as_if_contiguous(grad)),
        doubling(lambda grad: 2 * grad),
        (IMAGES,),
    ),
    "views the gradient": (
        "strides",
        "backward pass fails",
        doubling(lambda grad: 2 * grad.view(-1).view(grad.shape)),
        doubling(lambda grad: 2 * grad.reshape(-1).view(grad.shape)),
        (X,),
    ),
    "writes in secret": ("mutation", "changed in secret", halves_in_secret, halves_, (X,)),
    "writes unless it had to convert": (
        "mutation",
        "changed in secret",
        scribbles_if_double,
        lambda x: x.data.double().mul(2).sum(),
        (X,),
    ),
    "aliases in secret": ("mutation", "shares", lambda x: x.data[1:], lambda x: x[1:], (X,)),
    "overwrites the gradient": (
        "mutation",
        "backward pass overwrites",
        doubling(lambda grad: grad.mul_(2)),
        doubling(lambda grad: grad.mul(2)),
        (X,),
    ),
    "is off by a percent": (
        "gradient",
        "gradient is wrong",
        doubling(lambda grad: 2.02 * grad),
        doubling(lambda grad: 2 * grad),
        (X,),
    ),
    "keeps a constant": (
        "gradient",
        "second derivative is wrong",
        operator(EXP, lambda grad, x, kept: grad * kept),
        operator(EXP, lambda grad, x, kept: grad * x.exp()),
        (X,),
    ),
    "divides by its input": (
        "gradient",
        "gradient is not finite",
        operator(lambda x: (x * x, x * x), lambda grad, x, kept: grad * 2 * x * x / x),
        torch.square,
        (X,),
    ),
    "takes a power in integers": (
        "gradient",
        "gradient is wrong",
        operator(LDEXP, ldexp_in_integers),
        lambda x, exponent: LDEXP(x, exponent)[0],
        (X, EXPONENTS),
    ),
    "forgets the conjugate": (
        "gradient",
        "gradient is wrong",
        operator(EXP, lambda grad, x, kept: grad * x.exp()),
        operator(EXP, lambda grad, x, kept: grad * x.exp().conj()),
        (torch.complex(X, X.flip(0)),),
    ),
    "averages a weight's gradient": (
        "gradient",
        "gradient is wrong",
        Scales(product(lambda grad: grad.mean(0))),
        Scales(product(lambda grad: grad.sum(0))),
        (X,),
    ),
    "subtracts squares": ("low-precision", "float32", one_pass_variance, lambda x: x.var(-1), (X,)),
    "expands a square": (
        "low-precision",
        "float32",
        expanded_distances,
        lambda a, b: (a[:, None] - b).norm(dim=2),
        (X, randn(5, 4)),
    ),
    "cancels in channels_last": (
        "low-precision",
        "float32",
        lambda x: x.var(-1, correction=0) if x.is_contiguous() else one_pass_variance(x),
        lambda x: x.var(-1, correction=0),
        (IMAGES,),
    ),
    "sums in its dtype": (
        "low-precision",
        "bfloat16, long",
        sums_in_a_loop,
        lambda x: x.sum(0),
        (X,),
    ),
    "sums a long input far from zero": (
        "low-precision",
        "in float32, long inputs far from zero",
        lambda x: x - running_total(x) / len(x),
        lambda x: x - x.mean(0),
        (X,),
    ),
    "squares in float16": (
        "low-precision",
        "float16",
        rms_norm,
        lambda x: rms_norm(x, torch.promote_types(x.dtype, torch.float32)),
        (X,),
    ),
    "slices in a loop": (
        "growth",
        "backward pass",
        lambda x: sum(x[i] for i in range(len(x))),
        sums_in_a_loop,
        (randn(3, 64),),
    ),
    "slices once for each of a count": (
        "growth",
        "backward pass",
        lambda x, pieces: [x[i : i + 1] for i in range(pieces)],
        lambda x, pieces: x[:pieces].split(1),
        (X, 2),
    ),
    "joins once for each of a count": (
        "growth",
        "forward pass",
        lambda x, copies: functools.reduce(lambda a, b: torch.cat([a, b]), [x] * copies),
        lambda x, copies: torch.cat([x] * copies),
        (X, 2),
    ),
    "builds a square": (
        "growth",
        "forward pass",
        lambda x: x.new_ones(len(x), len(x)).tril() @ x,
        lambda x: x.cumsum(0),
        (X,),
    ),
    "broadcasts a product": (
        "growth",
        "forward pass",
        lambda a, b: (a[:, :, None] * b).sum(1),
        torch.mm,
        (X, randn(4, 5)),
    ),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_found_and_its_script_passes_only_for_the_twin(name):
    detector, cause, faulty, twin, args = PLANTED[name]
    _, wrong = verdicts(detector, call_of(faulty, *args), first_only=True)
    (found,) = wrong.values()
    assert cause in found.cause
    failure = RuntimeError if found.kind == Kind.ERROR_ON_VALID else AssertionError
    with pytest.raises(failure):
        exec(found.script, {"planted": faulty})
    if twin is not halves_:  # which writes too, but says so
        exec(found.script, {"planted": twin})
    held, wrong = verdicts(detector, call_of(twin, *args))
    assert (held > 0, wrong) == (True, {})


SYMMETRIC = X @ X.T + torch.eye(3)


@pytest.mark.parametrize(
    ("detector", "function", "args"),
    [
        ("strides", lambda x: x.view(-1), (X,)),
        ("strides", lambda x: x.flatten().topk(3), (X,)),
        ("mutation", lambda x: x.detach().mul_(2), (X,)),
        ("mutation", torch.nn.BatchNorm2d(4), (IMAGES,)),
        ("gradient", torch.relu, (X,)),
        ("gradient", lambda x: x.round().median(0).values + x.median(), (X,)),
        ("gradient", lambda x: F.softplus(x.float()).to(x), (X,)),
        ("gradient", torch.linalg.cholesky, (SYMMETRIC,)),
        ("gradient", lambda x: RefusesTwice.apply(x) + x.sin(), (X,)),
        ("gradient", F.dropout, (X,)),
        ("low-precision", torch.sin, (X,)),
        ("low-precision", torch.sub, (X, X)),
        ("low-precision", torch.linalg.inv, (SYMMETRIC,)),
        ("growth", lambda x, steps: functools.reduce(torch.mul, [x] * steps), (X, 3)),
        ("growth", torch.outer, (randn(3), randn(4))),
        ("growth", F.scaled_dot_product_attention, (randn(2, 3, 5, 4),) * 3),
    ],
)
def test_ties_kinks_refusals_and_ill_conditioned_problems_are_no_faults(detector, function, args):
    held, wrong = verdicts(detector, call_of(function, *args))
    assert (held > 0, wrong) == (True, {})


@pytest.mark.parametrize("detector", ["strides", "low-precision", "compile"])
def test_a_random_operator_is_not_compared_with_itself(detector):
    assert verdicts(detector, call_of(F.dropout, X)) == (0, {})


def test_low_precision_does_not_pass_an_operator_for_which_it_has_no_reference():
    with pytest.raises(CannotRun, match="float64"):
        verdicts("low-precision", call_of(lambda x: x @ torch.ones(4, 4), X))


def test_a_short_row_that_is_nan_is_not_put_down_to_length_or_to_the_gradient():
    def standardize(x):
        return (x - x.mean(-1, keepdim=True)) * (one_pass_variance(x)[..., None] + 1e-5).rsqrt()

    _, wrong = verdicts("low-precision", call_of(standardize, randn(2, 3, 4)))
    (cause,) = (cause for cause in wrong if "bfloat16" in cause)
    assert cause == "in bfloat16, inputs lose their digits"
    assert wrong[cause].detail.startswith("gives infinity or NaN")


def test_floats_that_may_be_indices_keep_their_values():
    def pick(x, boxes):
        assert set(boxes[:, 0].round().tolist()) <= {0, 1}, "please report a bug"
        return x[boxes[:, 0].round().long()] * boxes[:, 1:]

    for detector in ("gradient", "low-precision", "growth"):
        held, wrong = verdicts(detector, call_of(pick, X, torch.tensor([[0, 0.5], [1, 0.7]])))
        assert (held > 0, wrong) == (True, {})


def stale(change):
    """A backend whose graphs keep a float, a size or autocast's state from an earlier call."""

    def backend(graph, examples):
        def run(*inputs):
            return [change(out, inputs) for out in graph(*inputs)]

        return run

    return backend


def scaled(x, scale):
    return (x * scale) @ x.new_ones(x.size(1), 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda out, inputs: out, None),
        (lambda out, inputs: out + any(getattr(t, "ndim", 1) == 0 for t in inputs), "a float"),
        (lambda out, inputs: out[:3], "a size"),
        (lambda out, inputs: out.float(), "autocast"),
    ],
)
def test_compile_says_after_which_change_a_backend_goes_wrong(change, cause, monkeypatch, tmp_path):
    compile_with = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f: compile_with(f, backend=stale(change)))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    held, wrong = verdicts("compile", call_of(scaled, X, 8.0), first_only=True)
    assert list(wrong) == [f"the compiled result differs after {cause} has changed"] * bool(cause)
    assert held == (0 if cause else 2)
    for found in wrong.values():
        torch.compiler.reset()
        with pytest.raises(AssertionError):
            exec(found.script, {"planted": scaled})


def test_a_script_is_the_call_and_the_source_of_its_experiment():
    _, wrong = verdicts("strides", call_of(forgets_offset, torch.ones(2)), first_only=True)
    (found,) = wrong.values()
    assert_expected_inline(
        found.script,
        """\
import torch


def op(arg0):
    torch.manual_seed(0)
    return [planted(arg0), arg0]


def make_inputs():
    arg0 = torch.tensor([1.0, 1.0])
    return [arg0]


def forward_pass(op, inputs):
    return op(*inputs)


def changed(tensors, change, at):
    return [change(x) if index in at else x for index, x in enumerate(tensors)]


def with_layout(op, inputs, run, at, layout):
    \"\"\"Run a pass, with another layout for the inputs at some indexes.\"\"\"
    return run(lambda *tensors: op(*changed(tensors, layout, at)), inputs)


expected = with_layout(op, make_inputs(), run=forward_pass, at=[0], layout=lambda x: x.clone(memory_format=torch.contiguous_format))
actual = with_layout(op, make_inputs(), run=forward_pass, at=[0], layout=lambda x: torch.stack([torch.zeros_like(x), x])[1])
torch.testing.assert_close(actual[0], expected[0], rtol=0.001, atol=0.002, equal_nan=True)
""",  # noqa: E501
    )


def test_the_detector_in_the_docs_finds_its_fault(tmp_path):
    page = (Path(__file__).parents[2] / "docs/hunting.md").read_text(encoding="utf-8")
    (path := tmp_path / "inference.py").write_text(re.findall(r"(?s)```python\n(.*?)```", page)[0])
    cases = runpy.run_path(path)["cases"]

    def faulty(x):
        return x + torch.is_inference_mode_enabled()

    (found,) = verdicts(cases, call_of(faulty, X))[1].values()
    with pytest.raises(AssertionError, match="not close"):
        exec(found.script, {"planted": faulty})
    exec(found.script, {"planted": torch.sin})
    assert verdicts(cases, call_of(torch.sin, X)) == (1, {})


class Crash(BaseException):
    pass


@pytest.mark.parametrize(
    ("detector", "crashes"),
    [
        ("low-precision", lambda x: x.dtype == torch.float64 and len(x) > 48),
        ("growth", lambda x: len(x) == 24),
        ("strides", lambda x: x.storage_offset()),
        ("mutation", lambda x: x.dtype == torch.float64),
        ("gradient", lambda x: (x == 0).any()),
    ],
)
def test_the_script_of_a_crash_reaches_it_as_the_probe_did(detector, crashes):
    def planted(x):
        if x.itemsize < 4:
            raise TypeError("half precision is refused")
        if crashes(x) and x.size(1) == 4:
            raise Crash
        return x.sin()

    def ends_in_a_crash(action):
        try:
            action()
        except (Crash, TypeError, DoesNotApply) as ending:
            return isinstance(ending, Crash)

    cases = DETECTORS[detector].cases(call_of(planted, X), "cpu", 0)
    case = next(case for case in cases if ends_in_a_crash(case.probe))
    with pytest.raises(Crash):
        exec(case.crash_script(), {"planted": planted})
