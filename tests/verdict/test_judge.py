import pytest

from bugbook.catalog.records import Signature, Symptom
from bugbook.process.limits import describe_exit
from bugbook.verdict.judge import judge_error
from bugbook.verdict.outcome import Verdict
from bugbook.verdict.reasons import Reason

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
        ("OSError", "[Errno 28] No space left on device", "disk is full"),
        ("RuntimeError", "PytorchStreamWriter failed writing file data/0", "disk is full"),
        ("OSError", "/a/libtorch_cuda_linalg.so: file too short", "missing or damaged"),
        ("URLError", "<urlopen error [Errno -3] Temporary failure in name resolution>", "network"),
        ("RuntimeError", "No such operator aten::linalg_ldl_factor", "an API is missing"),
        (
            "NotImplementedError",
            "Trying to use forward AD with prod that does not support it",
            "an API is missing",
        ),
        ("ProcessExitedException", "process 0 terminated with signal SIGKILL", "killed from"),
        ("RuntimeError", "DataLoader worker (pid 7) is killed by signal: Killed. ", "killed from"),
        ("AttributeError", "module 'einops' has no attribute 'pack'", "an API is missing"),
        ("RuntimeError", "Distributed package doesn't have NCCL built in", "has no CUDA"),
        ("OSError", "[Errno 12] Cannot allocate memory", "too little memory"),
        ("EOFError", "EOF when reading a line", "reads stdin"),
    ],
)
def test_an_obstacle_is_not_a_failure(name, message, reason):
    outcome = judge_error(name, message, ANY)
    assert (outcome.verdict, outcome.symptom) == (Verdict.CANNOT_RUN, None)
    assert reason in outcome.detail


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
    assert judge_error(name, message, ANY, in_script=in_script).verdict is Verdict.REPRODUCED


def test_a_gap_in_an_old_release_is_no_verdict_on_another_bug():
    gap = ("RuntimeError", "\"round_cpu\" not implemented for 'Half'")
    assert judge_error(*gap, Signature(pattern="wrong sum")).verdict is Verdict.CANNOT_RUN
    assert judge_error(*gap, ANY).verdict is Verdict.REPRODUCED


def in_a_worker(ending, frames=1):
    frame = '  File "repro.py", line 3, in work\n    step()\n'
    head = "-- Process 0 terminated with the following error:\nTraceback (most recent call last):"
    return f"\n\n{head}\n{frame * frames}{ending}\n"


@pytest.mark.parametrize("pattern", ["", r"-- Process \d+ terminated", "wrong sum"])
def test_a_worker_is_judged_by_its_own_error(pattern):
    def judged(ending):
        return judge_error("ProcessRaisedException", in_a_worker(ending), Signature((), pattern))

    assert judged("ModuleNotFoundError: No module named 'x'").reason is Reason.MISSING_MODULE
    failed = judged("AssertionError: wrong sum")
    assert (failed.verdict, failed.failure) == (Verdict.REPRODUCED, "AssertionError: wrong sum")


def test_a_workers_traceback_that_names_no_error_is_still_a_failure():
    message = in_a_worker("  | ExceptionGroup: two", frames=500)
    assert judge_error("ProcessRaisedException", message, ANY).verdict is Verdict.REPRODUCED


def test_every_reason_has_its_words():
    bare = {reason for reason in Reason if reason.words("about") == "about"}
    assert bare == {Reason.UNAVAILABLE, Reason.RECORDED, Reason.UNREADABLE, Reason.COSTS}


def test_an_obstacle_can_be_the_bug():
    signature = Signature(pattern="out of memory")
    assert (
        judge_error("RuntimeError", "CUDA out of memory", signature).verdict is Verdict.REPRODUCED
    )


def test_the_symptom_and_the_pattern_must_both_match():
    signature = Signature((Symptom.ASSERTION,), "wrong sum")
    assert judge_error("AssertionError", "wrong sum", signature).verdict is Verdict.REPRODUCED
    assert judge_error("AssertionError", "wrong mean", signature).verdict is Verdict.DIFFERENT
    assert judge_error("RuntimeError", "wrong sum", signature).verdict is Verdict.DIFFERENT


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
        judge_error("RuntimeError", message.format(file), Signature(pattern=pattern)).verdict
        for file in ("Loops.cuh", "Reduce.cuh")
    ]
    assert verdicts == [Verdict.REPRODUCED, Verdict.DIFFERENT]


def test_other_numbers_may_not_drift():
    signature = Signature(pattern=r"info is \[7\]")
    assert judge_error("AssertionError", "info is [8]", signature).verdict is Verdict.DIFFERENT


def test_exits_have_names():
    assert [describe_exit(code) for code in (-11, -6, 3)] == ["SIGSEGV", "SIGABRT", "exit status 3"]
