import pytest

from bugbook.isolate.verdict import describe_exit, judge_error
from bugbook.model import Signature, Symptom, Verdict

ANY = Signature()


@pytest.mark.parametrize(
    ("name", "message", "reason"),
    [
        ("AttributeError", "module 'torch' has no attribute 'compile'", "an API is missing"),
        ("AttributeError", "module 'torch.linalg' has no attribute 'lu'", "an API is missing"),
        ("AttributeError", "'Tensor' object has no attribute 'mT'", "an API is missing"),
        (
            "AttributeError",
            "'_OpNamespace' 'aten' object has no attribute 'x'",
            "an API is missing",
        ),
        ("TypeError", "sort() got an unexpected keyword argument 'stable'", "an API is missing"),
        ("ModuleNotFoundError", "No module named 'torch._refs'", "a module is missing"),
        ("ImportError", "cannot import name 'vmap' from 'torch'", "a module is missing"),
        ("AssertionError", "Torch not compiled with CUDA enabled", "has no CUDA"),
        ("RuntimeError", "Found no NVIDIA driver on your system. Please check", "no GPU"),
        ("RuntimeError", "CUDA error: invalid device ordinal", "too few GPUs"),
        ("RuntimeError", "Dynamo is not supported on Python 3.12+", "cannot compile"),
        ("MemoryError", "", "too little memory"),
        ("NameError", "name 'volume' is not defined", "'volume'"),
        ("EOFError", "EOF when reading a line", "reads stdin"),
    ],
)
def test_an_obstacle_is_not_a_failure(name, message, reason):
    verdict, symptom, detail = judge_error(name, message, ANY)
    assert (verdict, symptom) == (Verdict.CANNOT_RUN, None)
    assert reason in detail


@pytest.mark.parametrize(
    ("name", "message", "in_script"),
    [
        ("AttributeError", "'NoneType' object has no attribute 'item'", True),
        ("AttributeError", "'Tensor' object has no attribute 'node'", False),
        ("NameError", "name 'math' is not defined", False),
        ("AssertionError", "it ran out of memory", True),
    ],
)
def test_a_failure_that_looks_like_an_obstacle_is_still_a_failure(name, message, in_script):
    assert judge_error(name, message, ANY, in_script=in_script)[0] is Verdict.REPRODUCED


def test_an_obstacle_can_be_the_bug():
    signature = Signature(pattern="out of memory")
    assert judge_error("RuntimeError", "CUDA out of memory", signature)[0] is Verdict.REPRODUCED


def test_the_symptom_and_the_pattern_must_both_match():
    signature = Signature((Symptom.ASSERTION,), "wrong sum")
    assert judge_error("AssertionError", "wrong sum", signature)[0] is Verdict.REPRODUCED
    assert judge_error("AssertionError", "wrong mean", signature)[0] is Verdict.DIFFERENT
    assert judge_error("RuntimeError", "wrong sum", signature)[0] is Verdict.DIFFERENT


@pytest.mark.parametrize(
    "pattern",
    [
        'ASSERT FAILED at "/pytorch/aten/src/ATen/native/cuda/Loops.cuh":94, please report',
        r'ASSERT\ FAILED\ at\ "/pytorch/aten/src/ATen/native/cuda/Loops\.cuh":94,\ please',
        r'at "\.\./aten/Loops\.cuh":94',
        r'Loops\.cuh":94, please report a bug',
    ],
)
def test_folders_line_numbers_and_wrapping_may_drift(pattern):
    message = 'ASSERT FAILED at "/opt/build_12/aten/{}":61, please\n  report a bug'
    verdicts = [
        judge_error("RuntimeError", message.format(file), Signature(pattern=pattern))[0]
        for file in ("Loops.cuh", "Reduce.cuh")
    ]
    assert verdicts == [Verdict.REPRODUCED, Verdict.DIFFERENT]


def test_other_numbers_may_not_drift():
    signature = Signature(pattern=r"info is \[7\]")
    assert judge_error("AssertionError", "info is [8]", signature)[0] is Verdict.DIFFERENT


def test_exits_have_names():
    assert [describe_exit(code) for code in (-11, -6, 3)] == ["SIGSEGV", "SIGABRT", "exit status 3"]
