"""Every reason for a verdict, with its words, its advice and the errors that give it away.

To add a reason that an error's text gives away, add it to `Reason` with its `errors`, and nothing
more is needed. Any other kind also needs the line in judge.py or dry_rules.py that returns it.
"""

from collections.abc import Mapping
from enum import Flag, StrEnum, auto
from typing import Any, NamedTuple, Self


class Errors(Flag):
    """The groups of errors, which differ in when they mean that there is no verdict."""

    # These count even where the bug's signature matches.
    BROKEN_GPU = auto()  # also when they are only printed
    SANDBOX = auto()  # only for a script that runs in the sandbox
    # These count unless the signature names them, since each of them can be the bug.
    NO_DEVICE = auto()  # also as the cause of another error, or when the script catches them
    MACHINE = auto()  # also as the cause of another error, or as the last line of stderr
    SET_UP = auto()  # also as the last line of stderr
    RAISED = auto()  # only as the error that was raised
    IN_THE_SCRIPT = auto()  # only from the script's own line: from inside torch, they are a bug
    NOT_IMPLEMENTED = auto()  # only where the signature names another error


class _Entry(NamedTuple):
    value: str  # stored in histories, so it never changes
    words: str  # {} stands for the outcome's `about`
    advice: str = ""  # what would give a verdict
    errors: Mapping[Errors, str] = {}  # regular expressions, searched for in "Class: message"
    lacks_a_gpu: bool = False  # whether to try again on dry GPUs


TRY_DRY_GPUS = "With --dry-gpus N, a CUDA script runs without a GPU."
_SAY_HOW_IT_FAILS = (
    "If it shows the bug, add an assert that holds where torch is right, or say how it fails: "
    "triage and new take --expect crash|hang|leak|slow|REGEX, and matrix takes --match REGEX."
)
_NO_KERNEL = "and dry GPUs run no kernel"
_OFFLINE = "in name resolution|Name or service not known|Network is unreachable"


class Reason(StrEnum):
    """Why a run gave no verdict, or the one that it did. Of two that fit, the first wins."""

    _words: str
    advice: str
    errors: Mapping[Errors, str]
    lacks_a_gpu: bool

    def __new__(cls, value: str, *rest: Any) -> Self:
        reason = str.__new__(cls, value)
        reason._value_ = value
        reason._words, reason.advice, reason.errors, reason.lacks_a_gpu = rest
        return reason

    def words(self, about: str = "") -> str:
        return self._words.format(about)

    # The GPU is broken.
    GPU_BUSY = _Entry(
        "gpu_busy",
        "the GPU is busy or unavailable",
        errors={Errors.BROKEN_GPU: r"devices?(\(s\))? (is/)?are busy or unavailable"},
        lacks_a_gpu=True,
    )
    DRIVER_TOO_OLD = _Entry(
        "driver_too_old",
        "the GPU driver is too old",
        errors={
            Errors.BROKEN_GPU: "driver on your system is too old|driver version is insufficient"
            "|PTX was compiled with an unsupported toolchain"
            "|not supported in the installed CUDA driver"
        },
        lacks_a_gpu=True,
    )
    GPU_NOT_READY = _Entry(
        "gpu_not_ready",
        "the GPU system is not ready",
        errors={Errors.BROKEN_GPU: "system not yet initialized"},
        lacks_a_gpu=True,
    )
    DRIVER_MISMATCH = _Entry(
        "driver_mismatch",
        "the GPU driver's parts do not match",
        errors={Errors.BROKEN_GPU: "unsupported display driver / cuda driver combination"},
        lacks_a_gpu=True,
    )
    DRIVER_COMPATIBILITY = _Entry(
        "driver_compatibility",
        "the GPU driver's compatibility package does not support this GPU",
        errors={Errors.BROKEN_GPU: "forward compatibility was attempted on non supported HW"},
        lacks_a_gpu=True,
    )
    NO_KERNELS = _Entry(
        "no_kernels",
        "this build of torch has no kernels for this GPU",
        errors={Errors.BROKEN_GPU: "no kernel image is available"},
        lacks_a_gpu=True,
    )

    # The device is missing.
    NO_CUDA = _Entry(
        "no_cuda",
        "this build of torch has no CUDA",
        advice=TRY_DRY_GPUS,
        errors={
            Errors.NO_DEVICE: "Torch not compiled with CUDA|Cannot initialize CUDA without"
            "|doesn't have NCCL built in"
        },
        lacks_a_gpu=True,
    )
    NO_DEVICE = _Entry(
        "no_device",
        "this build of torch lacks the device",
        errors={
            Errors.NO_DEVICE: r"Torch not compiled with \w+ enabled"
            r"|PyTorch is not linked with support for"
            r"|Could not run 'aten::empty[\w.]*' with arguments from the "
            r"'(?!Sparse|Quant|Nested|Mkl)"
            r"|Cannot execute \w+\(\) without \w+ backend|package doesn't have \w+ built in"
            r"|Expected one of cpu, cuda, .* device string: (npu|mlu|musa|tpu|mps|xpu|hpu|dml)\b"
            r"|Cannot access accelerator device when none is available"
        },
    )
    NO_GPU = _Entry(
        "no_gpu",
        "no GPU is available",
        advice=TRY_DRY_GPUS,
        errors={
            Errors.NO_DEVICE: "no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device"
            "|requires at least one CUDA device|only supported with GPUs, no GPUs found"
        },
        lacks_a_gpu=True,
    )
    DRIVER_FAILS = _Entry(
        "driver_fails",
        "the GPU driver does not start",
        errors={
            Errors.NO_DEVICE: "CUDA driver initialization failed"
            "|Unexpected error from cudaGetDeviceCount|CUDA unknown error - this may be due to"
        },
    )
    TOO_FEW_GPUS = _Entry(
        "too_few_gpus",
        "there are too few GPUs",
        errors={Errors.RAISED: "invalid device ordinal"},
        lacks_a_gpu=True,
    )
    ASKS_FOR_GPU = _Entry(
        "asks_for_gpu", "the script asks for a GPU that is not available", lacks_a_gpu=True
    )
    SKIPPED_A_GPU = _Entry(
        "skipped_a_gpu",
        "it looked for a GPU, and ran to the end without one",
        advice=TRY_DRY_GPUS,
        lacks_a_gpu=True,
    )

    # The script needs something that it was not given.
    NO_LAUNCHER = _Entry(
        "no_launcher",
        "the script needs a launcher, such as torchrun",
        advice="`bugbook new` and `bugbook triage` start its ranks, as does `ranks` in a bug.toml.",
        errors={
            Errors.SET_UP: r"environment variable \w+ expected, but not set"
            r"|^KeyError: '((LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|(SLURM|OMPI)_\w+)'"
        },
    )
    NEEDS_ARGUMENTS = _Entry(
        "needs_arguments",
        "the script needs command-line arguments",
        errors={Errors.SET_UP: "error: the following arguments are required"},
    )
    MISSING_FILE = _Entry(
        "missing_file",
        "the script needs a file that is not there",
        errors={
            # A file that a compiler should have written is not the script's to bring.
            Errors.SET_UP: r"^FileNotFoundError(?!.*(torchinductor|triton|-packages/torch/))"
            r"|The provided filename \S+ does not exist|Dataset not found",
            Errors.IN_THE_SCRIPT: "^FileNotFoundError",
        },
    )
    MISSING_MODULE = _Entry(
        "missing_module",
        "a module is missing",
        errors={Errors.RAISED: "^(ModuleNotFoundError|ImportError)"},
    )
    READS_STDIN = _Entry(
        "reads_stdin",
        "the script reads stdin, which is empty",
        errors={Errors.IN_THE_SCRIPT: "^EOFError: EOF when reading a line"},
    )
    OTHER_MACHINE = _Entry("other_machine", "the script needs another machine, at {}")
    CONFINED = _Entry(
        "confined",
        "it reached for something outside its sandbox",
        advice="If you have read the script, --trust runs it with your own rights. In a folder "
        "that `new` made, take `confined` out of bug.toml.",
        errors={
            Errors.SANDBOX: "Read-only file system|Permission denied|Operation not permitted"
            f"|Connection refused|{_OFFLINE}|^(URL|HTTP)Error"
            r"|No such file or directory: '(?![^']*/bugbook-)/"
            r"|^KeyError: '(?!(LOCAL_)?(RANK|WORLD_)|MASTER_)[A-Z\d]+_[A-Z\d_]+'"  # a variable
        },
    )

    # The machine falls short.
    NO_MEMORY = _Entry(
        "no_memory",
        "there is too little memory",
        errors={
            Errors.RAISED: "^MemoryError|out of memory|can't allocate memory|not enough memory"
            "|out of shared memory|Cannot allocate memory"
        },
    )
    DISK_FULL = _Entry(
        "disk_full",
        "the disk is full",
        errors={
            Errors.MACHINE: "No space left on device|Disk quota exceeded"
            "|PytorchStreamWriter failed writing|basic_ios::clear: iostream error"
        },
    )
    DAMAGED_LIBRARY = _Entry(
        "damaged_library",
        "a shared library is missing or damaged",
        errors={
            Errors.MACHINE: r"cannot open shared object file|invalid ELF header"
            r"|\.so[.\d]*: file too short|MKL FATAL ERROR: Cannot load"
        },
    )
    NO_NETWORK = _Entry(
        "no_network",
        "the network or a port is not available",
        errors={
            Errors.MACHINE: f"{_OFFLINE}|[Aa]ddress already in use",
            Errors.SET_UP: "^(URL|HTTP)Error",
        },
    )
    NO_COMPILER = _Entry(
        "no_compiler",
        "there is no C++ compiler",
        errors={Errors.RAISED: r"No working C\+\+ compiler found"},
    )
    NO_PAGE_COUNTS = _Entry(
        "no_page_counts", "this system does not tell shared pages from private ones"
    )
    NO_IMPORT = _Entry("no_import", "torch could not be imported")
    UNAVAILABLE = _Entry("unavailable", "{}")  # why the build or dry GPUs could not be had

    # The script does not suit this release, or is broken.
    CANNOT_COMPILE = _Entry(
        "cannot_compile",
        "this release cannot compile on this Python",
        errors={
            Errors.RAISED: r"not yet supported for torch\.compile"
            r"|(Dynamo|torch\.compile) is not supported on Python"
        },
    )
    MISSING_API = _Entry(
        "missing_api",
        "an API is missing",
        errors={
            Errors.RAISED: r"No such operator \w+::"
            r"|Trying to use forward AD with .* that does not support it",
            Errors.IN_THE_SCRIPT: r"^AttributeError: (module '[\w.]+'"
            r"|(type object )?'(Tensor|Parameter)'( object)?|'_OpNamespace'.*) has no attribute"
            r"|^TypeError: .*(unexpected keyword argument|keywords were incorrect"
            r"|takes no keyword)",
            Errors.NOT_IMPLEMENTED: r"not implemented for '\w+'"
            r"|derivative for \S+ is not implemented"
            r"|Could not run '\S+' with arguments from the|Batching rule not implemented",
        },
    )
    UNDEFINED_NAME = _Entry(
        "undefined_name",
        "the script uses a name that it never defined",
        errors={
            Errors.IN_THE_SCRIPT: "^(NameError|UnboundLocalError)|'ellipsis' object|not ellipsis"
        },
    )
    SYNTAX = _Entry(
        "syntax",
        "this Python cannot parse the script",
        errors={Errors.IN_THE_SCRIPT: "^(Syntax|Indentation|Tab)Error"},
    )
    ASKS_FOR_RELEASE = _Entry("asks_for_release", "the script asks for another release")
    UNREADABLE = _Entry("unreadable", "{}")  # why no script could be taken from a report

    # The run was stopped.
    STOPPED = _Entry(
        "stopped", "it was stopped from outside", errors={Errors.RAISED: "^KeyboardInterrupt"}
    )
    KILLED = _Entry("killed", "killed from outside, most often for lack of memory")
    TIME_LIMIT = _Entry(
        "time_limit",
        "stopped at the time limit of {}",
        advice="It may only be slow, so try a longer --timeout. If it hangs, triage and new take "
        "--expect hang, and matrix takes --match timeout.",
    )
    MEMORY_LIMIT = _Entry("memory_limit", "stopped at the memory limit of {}")
    OUTPUT_LIMIT = _Entry("output_limit", "stopped at the output limit of {}")
    PROCESS_LIMIT = _Entry("process_limit", "stopped at the limit of {} processes")

    # The script ran, but showed neither the bug nor a pass.
    LEFT_EARLY = _Entry("left_early", "it exited before the script's end")
    SKIPPED = _Entry("skipped", "a test was skipped")
    CHECKS_NOT_RUN = _Entry("checks_not_run", "it ended without running any of its checks")
    CHECKS_NOTHING = _Entry(
        "checks_nothing", "it ran to the end, but checked nothing", advice=_SAY_HOW_IT_FAILS
    )
    CAUGHT = _Entry("caught", "it caught an error and went on", advice=_SAY_HOW_IT_FAILS)
    UNCLAIMED = _Entry(
        "unclaimed",
        "it failed, but not in a check, and nothing says that this is the bug",
        advice=_SAY_HOW_IT_FAILS,
    )
    OUTPUT_UNCLEAR = _Entry(
        "output_unclear",
        "it did not print the quoted output, and checked nothing",
        advice=_SAY_HOW_IT_FAILS,
    )

    # Time or memory was measured. GROWS and COSTS explain a verdict, and do not withhold one.
    NO_BASELINE = _Entry("no_baseline", "its cost needs a release without the bug to compare with")
    TOO_NOISY = _Entry("too_noisy", "the noise is too large to tell: {}")
    NO_STEPS = _Entry("no_steps", "it has no loop long enough to show whether memory grows")
    GROWS = _Entry("grows", "memory grows with each step, by {}")
    COSTS = _Entry("costs", "{}")

    # Dry GPUs cannot support a verdict.
    DRY_NOT_LOADED = _Entry("dry_not_loaded", "the dry GPU runtime could not be loaded")
    DRY_LACKS = _Entry("dry_lacks", "dry GPUs lack {}")
    DRY_CPU_FAILED = _Entry("dry_cpu_failed", "a CPU kernel failed in a CUDA kernel's place: {}")
    DRY_NOT_KEPT = _Entry("dry_not_kept", "it read a tensor whose values dry GPUs did not keep")
    DRY_NOT_COMPUTED = _Entry(
        "dry_not_computed", f"it read values that a kernel should have computed, {_NO_KERNEL}"
    )
    DRY_SLOW = _Entry(
        "dry_slow", "it ran out of time, and the CPU computes far more slowly than a GPU"
    )
    DRY_TIMING = _Entry("dry_timing", f"its verdict may rest on timing, {_NO_KERNEL}")
    DRY_EXPECTS_FAULT = _Entry("dry_expects_fault", f"it may expect a kernel to fail, {_NO_KERNEL}")
    DRY_CHECKS_VALUES = _Entry(
        "dry_checks_values",
        f"its check of computed values passed, but the CPU computed them, {_NO_KERNEL}",
    )
    DRY_INEXACT = _Entry(
        "dry_inexact",
        "its failure may rest on rounding or on random numbers, and a GPU's differ from the CPU's",
    )

    RECORDED = _Entry("recorded", "{}")  # from a history of format 1, which kept only the words


# With these, the script ran to its end and nothing failed.
ENDED_UNDECIDED = (Reason.CHECKS_NOTHING, Reason.OUTPUT_UNCLEAR, Reason.SKIPPED_A_GPU)
