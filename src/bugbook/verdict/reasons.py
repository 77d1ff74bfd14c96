"""Why a run gave no verdict, or the one that it did. Only `Reason.words` is English."""

from enum import StrEnum, auto


class Reason(StrEnum):
    NO_CUDA = auto()
    NO_DEVICE = auto()
    NO_GPU = auto()
    TOO_FEW_GPUS = auto()
    ASKS_FOR_GPU = auto()
    ASKS_FOR_RELEASE = auto()
    DRIVER_FAILS = auto()
    DRIVER_TOO_OLD = auto()
    DRIVER_MISMATCH = auto()
    DRIVER_COMPATIBILITY = auto()
    GPU_BUSY = auto()
    GPU_NOT_READY = auto()
    NO_KERNELS = auto()
    NO_MEMORY = auto()
    DISK_FULL = auto()
    NO_NETWORK = auto()
    NO_COMPILER = auto()
    NO_PAGE_COUNTS = auto()
    CANNOT_COMPILE = auto()
    STOPPED = auto()
    KILLED = auto()
    TIME_LIMIT = auto()
    MEMORY_LIMIT = auto()
    OUTPUT_LIMIT = auto()
    PROCESS_LIMIT = auto()
    NO_IMPORT = auto()
    DAMAGED_LIBRARY = auto()
    MISSING_MODULE = auto()
    MISSING_API = auto()
    MISSING_FILE = auto()
    UNDEFINED_NAME = auto()
    SYNTAX = auto()
    READS_STDIN = auto()
    LEFT_EARLY = auto()
    NO_LAUNCHER = auto()
    OTHER_MACHINE = auto()
    NEEDS_ARGUMENTS = auto()
    UNREADABLE = auto()  # `about` says why no script could be taken from a report
    CHECKS_NOTHING = auto()
    CHECKS_NOT_RUN = auto()
    SKIPPED = auto()
    SKIPPED_A_GPU = auto()
    CAUGHT = auto()
    UNCLAIMED = auto()
    OUTPUT_UNCLEAR = auto()
    CONFINED = auto()
    NO_BASELINE = auto()
    TOO_NOISY = auto()
    NO_STEPS = auto()
    GROWS = auto()  # these two explain a verdict, as the time limit does for a hang
    COSTS = auto()
    DRY_NOT_LOADED = auto()
    DRY_LACKS = auto()
    DRY_CPU_FAILED = auto()
    DRY_NOT_KEPT = auto()
    DRY_NOT_COMPUTED = auto()
    DRY_SLOW = auto()
    DRY_TIMING = auto()
    DRY_EXPECTS_FAULT = auto()
    DRY_CHECKS_VALUES = auto()
    DRY_INEXACT = auto()
    UNAVAILABLE = auto()  # the build or dry GPUs could not be had, and `about` says why
    RECORDED = auto()  # from a history of format 1, which kept only the words

    def words(self, about: str = "") -> str:
        return _WORDS.get(self, "{}").format(about)


ENDED_UNDECIDED = (Reason.CHECKS_NOTHING, Reason.OUTPUT_UNCLEAR, Reason.SKIPPED_A_GPU)
_NO_KERNEL = "and dry GPUs run no kernel"
_WORDS = {
    Reason.NO_CUDA: "this build of torch has no CUDA",
    Reason.NO_DEVICE: "this build of torch lacks the device",
    Reason.NO_GPU: "no GPU is available",
    Reason.TOO_FEW_GPUS: "there are too few GPUs",
    Reason.ASKS_FOR_GPU: "the script asks for a GPU that is not available",
    Reason.ASKS_FOR_RELEASE: "the script asks for another release",
    Reason.DRIVER_FAILS: "the GPU driver does not start",
    Reason.DRIVER_TOO_OLD: "the GPU driver is too old",
    Reason.DRIVER_MISMATCH: "the GPU driver's parts do not match",
    Reason.DRIVER_COMPATIBILITY: "the GPU driver's compatibility package does not support this GPU",
    Reason.GPU_BUSY: "the GPU is busy or unavailable",
    Reason.GPU_NOT_READY: "the GPU system is not ready",
    Reason.NO_KERNELS: "this build of torch has no kernels for this GPU",
    Reason.NO_MEMORY: "there is too little memory",
    Reason.DISK_FULL: "the disk is full",
    Reason.NO_NETWORK: "the network or a port is not available",
    Reason.NO_COMPILER: "there is no C++ compiler",
    Reason.NO_PAGE_COUNTS: "this system does not tell shared pages from private ones",
    Reason.CANNOT_COMPILE: "this release cannot compile on this Python",
    Reason.STOPPED: "it was stopped from outside",
    Reason.KILLED: "killed from outside, most often for lack of memory",
    Reason.TIME_LIMIT: "stopped at the time limit of {}",
    Reason.MEMORY_LIMIT: "stopped at the memory limit of {}",
    Reason.OUTPUT_LIMIT: "stopped at the output limit of {}",
    Reason.PROCESS_LIMIT: "stopped at the limit of {} processes",
    Reason.NO_IMPORT: "torch could not be imported",
    Reason.DAMAGED_LIBRARY: "a shared library is missing or damaged",
    Reason.MISSING_MODULE: "a module is missing",
    Reason.MISSING_API: "an API is missing",
    Reason.MISSING_FILE: "the script needs a file that is not there",
    Reason.UNDEFINED_NAME: "the script uses a name that it never defined",
    Reason.SYNTAX: "this Python cannot parse the script",
    Reason.READS_STDIN: "the script reads stdin, which is empty",
    Reason.LEFT_EARLY: "it exited before the script's end",
    Reason.NO_LAUNCHER: "the script needs a launcher, such as torchrun",
    Reason.OTHER_MACHINE: "the script needs another machine, at {}",
    Reason.NEEDS_ARGUMENTS: "the script needs command-line arguments",
    Reason.CHECKS_NOTHING: "it ran to the end, but checked nothing",
    Reason.CHECKS_NOT_RUN: "it ended without running any of its checks",
    Reason.SKIPPED: "a test was skipped",
    Reason.SKIPPED_A_GPU: "it looked for a GPU, and ran to the end without one",
    Reason.CAUGHT: "it caught an error and went on",
    Reason.UNCLAIMED: "it failed, but not in a check, and nothing says that this is the bug",
    Reason.OUTPUT_UNCLEAR: "it did not print the quoted output, and checked nothing",
    Reason.CONFINED: "it reached for something outside its sandbox",
    Reason.NO_BASELINE: "its cost needs a release without the bug to compare with",
    Reason.TOO_NOISY: "the noise is too large to tell: {}",
    Reason.NO_STEPS: "it has no loop long enough to show whether memory grows",
    Reason.GROWS: "memory grows with each step, by {}",
    Reason.DRY_NOT_LOADED: "the dry GPU runtime could not be loaded",
    Reason.DRY_LACKS: "dry GPUs lack {}",
    Reason.DRY_CPU_FAILED: "a CPU kernel failed in a CUDA kernel's place: {}",
    Reason.DRY_NOT_KEPT: "it read a tensor whose values dry GPUs did not keep",
    Reason.DRY_NOT_COMPUTED: f"it read values that a kernel should have computed, {_NO_KERNEL}",
    Reason.DRY_SLOW: "it ran out of time, and the CPU computes far more slowly than a GPU",
    Reason.DRY_TIMING: f"its verdict may rest on timing, {_NO_KERNEL}",
    Reason.DRY_EXPECTS_FAULT: f"it may expect a kernel to fail, {_NO_KERNEL}",
    Reason.DRY_CHECKS_VALUES: (
        f"its check of computed values passed, but the CPU computed them, {_NO_KERNEL}"
    ),
    Reason.DRY_INEXACT: (
        "its failure may rest on rounding or on random numbers, and a GPU's differ from the CPU's"
    ),
}
