"""The stand-in without torch: its build, its C interface, and the verdicts drawn from its log."""

import json
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from bugbook import drygpu
from bugbook.catalog.records import Repro, Signature, Symptom
from bugbook.core.errors import UsageError
from bugbook.drygpu import build
from bugbook.drygpu.record import read_record, readable_kernel
from bugbook.verdict import dry_rules
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.runner import Runner

needs_compiler = pytest.mark.skipif(
    platform.system() != "Linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)


def interpreter_with(folder, version_file):
    """A Python whose torch is only a version file."""
    (folder / "torch").mkdir()
    (folder / "torch" / "__init__.py").touch()
    (folder / "torch" / "version.py").write_text(version_file)
    python = folder / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{folder}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    return python


@pytest.fixture
def cuda_build(tmp_path):
    return interpreter_with(tmp_path, "cuda: Optional[str] = '12.4'\n")


@pytest.mark.skipif(platform.system() != "Linux", reason="needs Linux")
@pytest.mark.parametrize(
    ("version_file", "reason"),
    [("cuda = None", "this build has no CUDA"), ("cuda = '14.0'", "this build has CUDA 14.0")],
)
def test_an_unsuitable_build_is_cannot_run(tmp_path, version_file, reason):
    python = interpreter_with(tmp_path, version_file)
    outcome = Runner(python, dry_gpus=1).run(Repro("assert False"))
    assert (outcome.verdict, outcome.evidence) == (Verdict.CANNOT_RUN, Evidence.DRY_GPU)
    assert reason in outcome.detail


def test_another_system_is_named(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert drygpu.obstacle() == "dry GPUs need Linux, and this is Darwin"


@pytest.mark.parametrize("gpus", [-1, 17])
def test_the_number_of_gpus_is_checked(gpus):
    with pytest.raises(UsageError, match="from 1 to 16"):
        Runner(dry_gpus=gpus)


@needs_compiler
def test_a_missing_or_broken_compiler_is_named(cuda_build, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CC", "false")
    assert "false could not compile" in drygpu.obstacle(cuda_build)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "need a C compiler" in drygpu.obstacle(cuda_build)


@needs_compiler
def test_two_first_uses_share_one_build_that_outlives_the_compiler(
    cuda_build, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "with space"))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: drygpu.environment(1, cuda_build), range(2))
    assert first == second
    (folder,) = (tmp_path / "with space" / "bugbook" / "dry-gpus").iterdir()
    assert len(list(folder.iterdir())) == 1 + len(build._ALIASES)
    assert call(first, "result = cuda.cudaSetDevice(0)") == 0
    monkeypatch.setenv("PATH", str(tmp_path))
    assert drygpu.obstacle(cuda_build) is None


PRELUDE = """
import ctypes, json
from ctypes import byref, c_size_t, c_void_p
cuda = ctypes.CDLL("libcuda.so.1")
def malloc(size):
    address = c_void_p()
    assert cuda.cudaMalloc(byref(address), c_size_t(size)) == 0
    return address
def launch(blocks=1, threads=1):
    return cuda.cuLaunchKernel(b"kernel", blocks, 1, 1, threads, 1, 1)
def known(address, size=4):
    before = cuda.dry_gpu_unknown_reads()
    assert cuda.cudaMemcpy(ctypes.create_string_buffer(size), address, c_size_t(size)) == 0
    return cuda.dry_gpu_unknown_reads() == before
def copy(to, source):
    cuda.cudaMemcpy(to, source, c_size_t(4))
a, b = malloc(64), malloc(64)
"""


def start(env, body):
    command = [sys.executable, "-c", f"{PRELUDE}\n{body}\nprint(json.dumps(result))"]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


def call(env, body):
    finished = start(env, body)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


@needs_compiler
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("result = known(a)", True),
        ("launch(); result = known(a)", False),
        ("launch(); cuda.cudaMemset(a, 0, 4); result = [known(a), known(a, 8)]", [True, False]),
        ("cuda.cudaMemset(a, 0, 4); launch(); result = known(a)", False),
        ("launch(); copy(a, b'1234'); copy(b, a); result = known(b)", True),
        ("launch(); cuda.cudaMemset(b, 0, 8); copy(b, a); result = known(b)", False),
        ("result = [launch(0), launch(1, 1025), launch(1, 1024)]", [1, 1, 0]),
        ("cuda.cudaSetDevice(2); result = [cuda.cudaGetLastError() for _ in 'ab']", [101, 0]),
        ("result = cuda.cudaMalloc(byref(a), c_size_t(81 << 30))", 2),
        ("result = cuda.cudaMemset(a, 0, 1 << 20)", 1),
    ],
)
def test_the_runtime(cuda_build, body, expected):
    assert call(drygpu.environment(2, cuda_build), body) == expected


@needs_compiler
def test_host_code_cannot_touch_device_memory(cuda_build):
    assert start(drygpu.environment(1, cuda_build), "ctypes.string_at(a, 1)").returncode == -11


@needs_compiler
def test_a_full_log_still_takes_what_the_verdict_rests_on(cuda_build, tmp_path):
    env = drygpu.environment(1, cuda_build) | {"BUGBOOK_DRY_LOG": str(tmp_path / "log")}
    call(env, "[launch() for _ in range(20_100)]; result = known(a)")
    record = read_record((tmp_path / "log").read_text())
    assert len(record.events) == 20_000
    assert {"truncated", "unknown-read"} <= set(record.notes)


FAILED = Outcome(
    Verdict.REPRODUCED, Evidence.DRY_GPU, Symptom.ASSERTION, "AssertionError", torch="2.0"
)
PASSED = Outcome(Verdict.ABSENT, Evidence.DRY_GPU, torch="2.0")
TIMED_OUT = Outcome(Verdict.REPRODUCED, Evidence.DRY_GPU, Symptom.TIMEOUT, torch="2.0")
EXPECTS_A_FAULT = "try: synchronize()\nexcept E: pass\nelse: assert 0"


def record_of(kinds):
    log = "".join(f"{kind}\t0\t0\t0 0 0\t0 0 0\t\n" for kind in kinds.split())
    return read_record(log + "launch\t0\t")  # with a last line that was cut short


@pytest.mark.parametrize(
    ("outcome", "notes", "source", "reason"),
    [
        (FAILED, "loaded", "assert x", None),
        (FAILED, "", "assert x", "dry_not_loaded"),
        (FAILED, "loaded unknown-read", "print(x)", "dry_not_computed"),
        (PASSED, "loaded computing unknown-read", "assert x.item() == 0", "dry_not_kept"),
        (PASSED, "loaded unknown-read", "print(x)", None),
        (PASSED, "loaded unsupported", "if torch.cuda.is_available(): f()", "dry_lacks"),
        (FAILED, "loaded launch", EXPECTS_A_FAULT, "dry_expects_fault"),
        (FAILED, "loaded launch", "synchronize(); assert y.is_cuda", None),
        (FAILED, "loaded launch cpu-failed", "f()", "dry_cpu_failed"),
        (PASSED, "loaded set", "assert x", None),
        (PASSED, "loaded launch exact-read", "assert x", "dry_checks_values"),
        (FAILED, "loaded launch exact-read", "assert x", None),
        (FAILED, "loaded launch inexact-read", "assert x", "dry_inexact"),
        (FAILED, "loaded launch", "assert y.is_cuda  # time.time(), except", None),
        (TIMED_OUT, "loaded computing launch", "f()", "dry_slow"),
        (TIMED_OUT, "loaded computing", "f()", None),
    ],
)
def test_a_verdict_stands_only_on_what_the_stand_in_can_show(outcome, notes, source, reason):
    judged = dry_rules.apply(outcome, record_of(notes), Repro(source), checked="assert" in source)
    assert judged.reason == reason
    assert judged.verdict == (Verdict.CANNOT_RUN if reason else outcome.verdict)


@pytest.mark.parametrize(
    ("signature", "verdict"),
    [
        (Signature((Symptom.EXCEPTION,), "must match the size"), Verdict.ABSENT),
        (Signature((Symptom.EXCEPTION,), "illegal memory access"), Verdict.CANNOT_RUN),
        (Signature((Symptom.SIGNAL,), "SIGSEGV"), Verdict.CANNOT_RUN),
        (Signature((Symptom.TIMEOUT,)), Verdict.CANNOT_RUN),
    ],
)
def test_a_clean_end_clears_only_an_error_of_the_host(signature, verdict):
    record, repro = record_of("loaded launch"), Repro("f()", signature)
    assert dry_rules.apply(PASSED, record, repro, checked=False).verdict == verdict


@needs_compiler
def test_a_thread_has_no_context_until_its_first_call(cuda_build):
    body = """
import threading
def has_context():
    context = c_void_p()
    cuda.cuCtxGetCurrent(byref(context))
    return bool(context.value)
result = [has_context()]
ask = lambda: result.extend([has_context(), malloc(1) and has_context()])
thread = threading.Thread(target=ask)
thread.start(); thread.join()
"""
    assert call(drygpu.environment(1, cuda_build), body) == [True, False, True]


@needs_compiler
def test_a_fork_cannot_use_the_driver_that_its_parent_started(cuda_build):
    body = """
import os
os.fork() or os._exit(cuda.cudaMalloc(byref(a), c_size_t(1)))
result = os.waitstatus_to_exitcode(os.wait()[1])
"""
    assert call(drygpu.environment(1, cuda_build), body) == 3  # cudaErrorInitializationError


def test_kernel_names_are_readable():
    name = (
        "void at::native::elementwise_kernel<128, at::native::(anonymous namespace)::lerp(Iter&)"
        "::{lambda()#1}::operator()() const::{lambda(float)#2}, std::array<char*, 2ul> >(int)"
    )
    assert readable_kernel(name) == "elementwise_kernel<128, lerp, array<char*, 2ul>>"
