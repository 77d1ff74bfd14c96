"""Each fix of an operator, on OpInfo's samples, against torch's own in float64."""

import inspect
import json
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from subjects import assert_same, each, floats_in, gradients, loss_of, map_floats, slow_paths
from support import tensors

import bugbook

SURFACE = Path(__file__).parents[1] / "released/files/surface.json"
OPERATORS = torch.overrides.get_testing_overrides()
each_operator = each(lambda subject: subject.theirs in OPERATORS)
pytestmark = pytest.mark.filterwarnings("ignore")  # torch's, about its own samples


@cache
def samples(subject):
    """Arguments and keywords, unless torch fails, draws random numbers or writes to them."""
    from torch.testing._internal.common_methods_invocations import op_db

    torch.manual_seed(0)
    infos = [info for info in op_db if f"torch.{info.name}" == subject.name]
    made = (sample for info in infos for sample in info.sample_inputs("cpu", torch.float32))
    found = []
    for call in (((sample.input, *sample.args), sample.kwargs) for sample in made):
        with suppress(Exception):
            before = floats_in(map_floats(torch.clone, call))
            assert_same(plainly(subject.theirs, call), plainly(subject.theirs, call))
            assert_same(floats_in(call), before, tolerance=0)  # not so for running statistics
            found.append(call)
    assert found, f"OpInfo has no samples for {subject.name}"
    return found


def a_few(subject, count):
    """Those with the most dims, in order of size, spread evenly."""
    every = sorted(samples(subject), key=lambda call: -sum(x.ndim for x in floats_in(call)))
    every = [call for call in every if all(x.numel() for x in floats_in(call))]
    return every[:: -(-len(every) // count)]


# The ways to use a function


def plainly(function, call):
    return function(*call[0], **call[1])


def of_floats(function, call):
    """The call as a function of its floating tensors alone."""

    def with_these(*floats):
        waiting = iter(floats)
        return plainly(function, map_floats(lambda _: next(waiting), call))

    return with_these


def backward(function, call, order=1):
    inputs = [x.detach().requires_grad_() for x in floats_in(call)]
    results = [of_floats(function, call)(*inputs)]
    for left in reversed(range(order)):
        results.append(gradients(loss_of(results[-1]), inputs, create_graph=left > 0))
    return results


def in_inference_mode(function, call):
    with torch.inference_mode():
        return plainly(function, map_floats(torch.clone, call))


def compiled(function, call):
    torch.compiler.reset()
    return backward(torch.compile(lambda *a, **k: function(*a, **k), backend="aot_eager"), call)


def compiled_for_any_size(function, call):
    torch.compiler.reset()
    run = torch.compile(lambda *a, **k: function(*a, **k), backend="eager", dynamic=True)
    return plainly(run, call)


def func_grad(function, call):
    run = of_floats(function, call)
    return torch.func.grad(lambda inputs: loss_of(run(*inputs)))(floats_in(call))


def func_vmap(function, call):
    batches = [torch.stack([x, x / 2]) for x in floats_in(call)]
    return tuple(floats_in(torch.func.vmap(of_floats(function, call))(*batches)))


def func_jvp(function, call):
    inputs = tuple(x.contiguous() for x in floats_in(call))
    run = of_floats(function, call)
    return torch.func.jvp(lambda *x: floats_in(run(*x)), inputs, tuple(map(torch.cos, inputs)))


def with_a_nan(function, call):
    first, *others = (x.clone(memory_format=torch.contiguous_format) for x in floats_in(call))
    first.view(-1)[0] = torch.nan
    return [y.isnan() for y in floats_in(of_floats(function, call)(first, *others))]


# Each with the number of samples to try.
USES = {
    "backward": (backward, 40),
    "second derivative": (partial(backward, order=2), 8),
    "inference_mode": (in_inference_mode, 8),
    "compile": (compiled, 2),
    "compile, dynamic": (compiled_for_any_size, 2),
    "func.grad": (func_grad, 8),
    "func.vmap": (func_vmap, 8),
    "func.jvp": (func_jvp, 8),
    "a NaN": (with_a_nan, 20),
}


def reference(subject, use, call):
    with slow_paths():
        return use(subject.theirs, map_floats(torch.Tensor.double, call))


@each_operator
def test_it_gives_torchs_result_twice_and_leaves_its_inputs_alone(subject):
    for call in samples(subject):
        before, theirs = map_floats(torch.clone, call), plainly(subject.theirs, call)
        for ours in (plainly(subject.ours, call), plainly(subject.ours, call)):
            assert_same(ours, reference(subject, plainly, call))
            for y, expected in zip(floats_in(ours), floats_in(theirs), strict=True):
                assert y.dtype == expected.dtype
                assert y.is_contiguous() or not expected.is_contiguous(), "`view` would fail"
        assert_same(floats_in(call), floats_in(before), tolerance=0)


@each_operator
@pytest.mark.parametrize("way", USES)
def test_it_is_right_or_says_that_it_cannot(subject, way):
    (use, count), compared, why = USES[way], 0, ""
    for call in a_few(subject, count):
        try:
            use(subject.theirs, call)
            expected = reference(subject, use, call)
        except Exception as error:
            why = f"torch's own raises {type(error).__name__}"
            continue
        try:
            assert_same(use(subject.ours, call), expected, tolerance=1e-2)
        except NotImplementedError as error:
            why = f"it refuses: {str(error).splitlines()[0]}"
            continue
        compared += 1
    if not compared:
        pytest.skip(f"{subject}, {way}: {why}")


@each_operator
def test_autocast_gives_the_same_dtypes(subject):
    for call in a_few(subject, 8):
        with torch.autocast("cpu"):
            ours, theirs = (floats_in(plainly(f, call)) for f in (subject.ours, subject.theirs))
        assert [y.dtype for y in ours] == [y.dtype for y in theirs]


def parameter_names(subject):
    """Each list of names that torch's function may have for its arguments."""
    with suppress(ValueError):  # it is built in
        return [list(inspect.signature(subject.theirs).parameters)]
    packet = getattr(torch.ops.aten, subject.theirs.__name__)
    schemas = (getattr(packet, overload)._schema for overload in packet.overloads())
    return [["input" if a.name == "self" else a.name for a in s.arguments] for s in schemas]


@each_operator
def test_it_takes_torchs_keywords(subject):
    surface = json.loads(SURFACE.read_text())
    # The first release documented names of its own for some first parameters.
    kept = int(f"bugbook.bugs.{subject.bug}.fix:{subject.attribute}" in surface["functions"])
    compared = 0
    for args, kwargs in a_few(subject, 8):
        for names in parameter_names(subject):
            call = args[:kept], dict(zip(names[kept:], args[kept:], strict=False)) | kwargs
            try:
                plainly(subject.theirs, call)
            except TypeError:  # another overload's names
                continue
            assert_same(plainly(subject.ours, call), reference(subject, plainly, call))
            compared += 1
    assert compared


@each_operator
@settings(max_examples=25)
@given(data=st.data())
def test_strides_offsets_and_repeats_change_nothing(subject, data):
    call = data.draw(st.sampled_from(a_few(subject, 20)))
    call = map_floats(lambda x: data.draw(tensors(x.shape, x.dtype, special=False)).cpu(), call)
    dense = map_floats(lambda x: x.clone(memory_format=torch.contiguous_format), call)
    assert_same(plainly(subject.ours, call), plainly(subject.ours, dense), tolerance=1e-2)


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.11", reason="the detectors need torch 2.11")
@each_operator
def test_the_detectors_find_nothing_that_torchs_own_lacks(subject):
    args, kwargs = a_few(subject, 1)[0]
    ours = bugbook.check(subject.ours, *args, **kwargs)
    assert any(coverage.exercised for coverage in ours.coverage.values())
    theirs = bugbook.check(subject.theirs, *args, **kwargs) if ours else []
    known = {(finding.detector, finding.cause) for finding in theirs}
    assert [f.detail for f in ours if (f.detector, f.cause) not in known] == []
