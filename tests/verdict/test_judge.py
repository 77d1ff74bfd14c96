import pytest

from bugbook.catalog.records import Signature, Symptom
from bugbook.process.limits import describe_exit
from bugbook.verdict import wording
from bugbook.verdict.judge import judge_error
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.reasons import Reason

ANY = Signature()


@pytest.mark.parametrize(
    ("name", "message", "reason"),
    [
        ("AttributeError", "module 'torch' has no attribute 'compile'", "missing_api"),
        ("AttributeError", "module 'torch.linalg' has no attribute 'lu'", "missing_api"),
        ("AttributeError", "'Tensor' object has no attribute 'mT'", "missing_api"),
        ("AttributeError", "'_OpNamespace' 'aten' object has no attribute 'x'", "missing_api"),
        ("TypeError", "sort() got an unexpected keyword argument 'stable'", "missing_api"),
        ("ModuleNotFoundError", "No module named 'torch._refs'", "missing_module"),
        ("ImportError", "cannot import name 'vmap' from 'torch'", "missing_module"),
        ("AssertionError", "Torch not compiled with CUDA enabled", "no_cuda"),
        ("RuntimeError", "Found no NVIDIA driver on your system. Please check", "no_gpu"),
        ("RuntimeError", "CUDA error: invalid device ordinal", "too_few_gpus"),
        ("RuntimeError", "Dynamo is not supported on Python 3.12+", "cannot_compile"),
        ("MemoryError", "", "no_memory"),
        # Each of these fits two reasons.
        ("ImportError", "libc10.so: cannot open shared object file", "missing_module"),
        ("RuntimeError", "Unexpected error from cudaGetDeviceCount: out of memory", "driver_fails"),
        ("NameError", "name 'volume' is not defined", "undefined_name"),
        ("OSError", "[Errno 28] No space left on device", "disk_full"),
        ("RuntimeError", "PytorchStreamWriter failed writing file data/0", "disk_full"),
        ("OSError", "/a/libtorch_cuda_linalg.so: file too short", "damaged_library"),
        (
            "URLError",
            "<urlopen error [Errno -3] Temporary failure in name resolution>",
            "no_network",
        ),
        ("RuntimeError", "No such operator aten::linalg_ldl_factor", "missing_api"),
        (
            "NotImplementedError",
            "Trying to use forward AD with prod that does not support it",
            "missing_api",
        ),
        ("ProcessExitedException", "process 0 terminated with signal SIGKILL", "killed"),
        ("RuntimeError", "DataLoader worker (pid 7) is killed by signal: Killed. ", "killed"),
        ("AttributeError", "module 'einops' has no attribute 'pack'", "missing_api"),
        ("RuntimeError", "Distributed package doesn't have NCCL built in", "no_cuda"),
        ("OSError", "[Errno 12] Cannot allocate memory", "no_memory"),
        ("EOFError", "EOF when reading a line", "reads_stdin"),
    ],
)
def test_an_obstacle_is_not_a_failure(name, message, reason):
    outcome = judge_error(name, message, ANY)
    assert (outcome.verdict, outcome.symptom, outcome.reason) == (Verdict.CANNOT_RUN, None, reason)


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


def test_advice_is_given_once_and_dry_gpus_are_not_advised_on_dry_gpus():
    def advice(evidence, *reasons):
        outcomes = [Outcome(Verdict.CANNOT_RUN, evidence, reason=reason) for reason in reasons]
        return list(wording.advice(outcomes))

    reasons = (Reason.NO_GPU, Reason.NO_CUDA, Reason.SYNTAX, Reason.TIME_LIMIT)
    assert advice(Evidence.REAL, *reasons) == [Reason.NO_GPU.advice, Reason.TIME_LIMIT.advice]
    assert advice(Evidence.DRY_GPU, *reasons) == [Reason.TIME_LIMIT.advice]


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
