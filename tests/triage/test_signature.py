import pytest

from bugbook.catalog.records import Repro, Signature
from bugbook.process.limits import Finished, Limits
from bugbook.triage import signature
from bugbook.verdict.judge import Run, judge
from bugbook.verdict.outcome import Verdict

ASSERT = 'RuntimeError: {} INTERNAL ASSERT FAILED at "{}":{}, please report a bug to PyTorch. '
SIZES = (
    "RuntimeError: The size of tensor a ({}) must match the size of tensor b ({}) at dimension 0"
)
WRAPPED = "BackendCompilerFailed: backend='inductor' raised:\n{}\n\nSet TORCH_LOGS"
THROWN = "terminate called after throwing 'c10::Error'\n  what():  {}\nframe #0: f + 0x{}"

# How it failed, how it may fail elsewhere, and other failures. A pair is a signal and its stderr.
CASES = [
    (
        ASSERT.format("t.is_cuda()", "/opt/conda/conda-bld/pytorch_16/aten/Loops.cuh", 94),
        [ASSERT.format("t.is_cuda()", "../aten/src/Loops.cuh", 108) + "argument 2"],
        [ASSERT.format("numel > 0", "/a/Loops.cuh", 94), ASSERT.format("t.is_cuda()", "/a/B.h", 9)],
    ),
    (
        SIZES.format(3, 4),
        [SIZES.format(128, -1).replace("Runtime", "Value") + ". Try this."],
        ["RuntimeError: The size of the kernel is 3"],
    ),
    (
        "AssertionError: got [0.0, 1.5], 5.3x slower at 0x7f3a",
        ["AssertionError: got [[nan, -inf], [1e-09, 2]], 12x slower at 0xdead"],
        ["AssertionError: got [bad], 5.3x slower at 0x7f3a", "AssertionError"],
    ),
    ("AssertionError: 0.5", ["AssertionError: nan"], ["AssertionError: expected more"]),
    ("AssertionError: wrong", ["AssertionError: wrong\nby 2"], ["AssertionError: wrong dtype"]),
    ("AssertionError", [], ["AssertionError: wrong", "RuntimeError"]),
    ("KeyError: 'a'", [], ["KeyError: 'b'", "ValueError: 'a'"]),
    (
        "OSError: cannot load /home/someone/.cache/k1/a.so for float32 (2x3)",
        ["OSError: cannot load /tmp/b.so for float32 (64x64)"],
        ["OSError: cannot load /tmp/b.so for float64 (2x3)"],
    ),
    (WRAPPED.format("KeyError: buf"), [], [WRAPPED.format("CppCompileError: no")]),
    ("RuntimeError: " + "word " * 5000, [], ["RuntimeError: word"]),
    ((11, ""), [(7, ""), (6, "free(): invalid pointer")], [(8, ""), (6, "terminate called")]),
    ((6, "malloc(): corrupted top size"), [(11, "a warning")], ["RuntimeError: malloc"]),
    ((8, "a warning"), [(8, "")], [(11, "")]),
    ((6, THROWN.format("bad 3", "1")), [(6, THROWN.format("bad 40", "ff"))], [(6, "free(): no")]),
]


def outcome_of(failure, expected):
    if isinstance(failure, tuple):
        finished, report = Finished(-failure[0], stderr=failure[1]), {}
    else:
        name, _, message = failure.partition(": ")
        finished = Finished(1, stderr=f"Traceback (most recent call last):\n{failure}\n")
        report = {"error": name, "message": message, "in_script": False, "is_check": False}
    return judge(Run(finished, {"stage": "script", **report}), Limits(), Repro("", expected))


@pytest.mark.parametrize(("seen", "same", "others"), CASES, ids=[str(c[0])[:40] for c in CASES])
def test_a_signature_allows_drift_and_nothing_else(seen, same, others):
    expected = signature.of(outcome_of(seen, Signature()))
    assert "someone" not in expected.pattern
    assert len(expected.pattern) < 400
    for failure in (seen, *same):
        assert outcome_of(failure, expected).verdict is Verdict.REPRODUCED, (failure, expected)
    for failure in others:
        assert outcome_of(failure, expected).verdict is Verdict.DIFFERENT, (failure, expected)
