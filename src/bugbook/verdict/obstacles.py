"""Recognise the failures that describe the machine, the release or the script, and not a bug."""

import re
from collections.abc import Mapping

from bugbook.verdict.reasons import Reason

# No bug of torch's looks like these, so they outrank a signature that happens to match.
BROKEN_GPU = {
    r"devices?(\(s\))? (is/)?are busy or unavailable": Reason.GPU_BUSY,
    r"driver on your system is too old|driver version is insufficient"
    r"|PTX was compiled with an unsupported toolchain|not supported in the installed CUDA driver": (
        Reason.DRIVER_TOO_OLD
    ),
    r"system not yet initialized": Reason.GPU_NOT_READY,
    r"unsupported display driver / cuda driver combination": Reason.DRIVER_MISMATCH,
    r"forward compatibility was attempted on non supported HW": Reason.DRIVER_COMPATIBILITY,
    r"no kernel image is available": Reason.NO_KERNELS,
}
# The rest give way to a signature, since each of them can be the bug.
NO_DEVICE = {
    r"Torch not compiled with CUDA|Cannot initialize CUDA without"
    r"|doesn't have NCCL built in": Reason.NO_CUDA,
    r"Torch not compiled with \w+ enabled|PyTorch is not linked with support for"
    r"|Could not run 'aten::empty[\w.]*' with arguments from the '(?!Sparse|Quant|Nested|Mkl)"
    r"|Cannot execute \w+\(\) without \w+ backend|package doesn't have \w+ built in"
    r"|Expected one of cpu, cuda, .* device string: (npu|mlu|musa|tpu|mps|xpu|hpu|dml)\b"
    r"|Cannot access accelerator device when none is available": Reason.NO_DEVICE,
    r"no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device"
    r"|requires at least one CUDA device|only supported with GPUs, no GPUs found": Reason.NO_GPU,
    r"CUDA driver initialization failed|Unexpected error from cudaGetDeviceCount"
    r"|CUDA unknown error - this may be due to": Reason.DRIVER_FAILS,
}
OF_THE_MACHINE = {
    r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing"
    r"|basic_ios::clear: iostream error": Reason.DISK_FULL,
    r"cannot open shared object file|invalid ELF header|\.so[.\d]*: file too short"
    r"|MKL FATAL ERROR: Cannot load": Reason.DAMAGED_LIBRARY,
    r"in name resolution|Name or service not known|Network is unreachable"
    r"|[Aa]ddress already in use": Reason.NO_NETWORK,
}
OF_THE_SET_UP = {
    r"environment variable \w+ expected, but not set"
    r"|^KeyError: '((LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|(SLURM|OMPI)_\w+)'": (
        Reason.NO_LAUNCHER
    ),
    r"error: the following arguments are required": Reason.NEEDS_ARGUMENTS,
    # A file that a compiler should have written is not the script's to bring.
    r"^FileNotFoundError(?!.*(torchinductor|triton|-packages/torch/))"
    r"|The provided filename \S+ does not exist|Dataset not found": Reason.MISSING_FILE,
    r"^(URL|HTTP)Error": Reason.NO_NETWORK,
}
ANYWHERE = {
    **NO_DEVICE,
    **OF_THE_SET_UP,
    r"invalid device ordinal": Reason.TOO_FEW_GPUS,
    r"^MemoryError|out of memory|can't allocate memory|not enough memory"
    r"|out of shared memory|Cannot allocate memory": Reason.NO_MEMORY,
    r"^(ModuleNotFoundError|ImportError)": Reason.MISSING_MODULE,
    **OF_THE_MACHINE,
    r"^KeyboardInterrupt": Reason.STOPPED,
    r"not yet supported for torch\.compile|(Dynamo|torch\.compile) is not supported on Python": (
        Reason.CANNOT_COMPILE
    ),
    r"No working C\+\+ compiler found": Reason.NO_COMPILER,
    r"No such operator \w+::|Trying to use forward AD with .* that does not support it": (
        Reason.MISSING_API
    ),
}
# In a sandbox these outrank a signature, since they may be its doing.
OF_A_SANDBOX = dict.fromkeys(
    (
        r"Read-only file system|Permission denied|Operation not permitted|Connection refused",
        r"in name resolution|Name or service not known|Network is unreachable|^(URL|HTTP)Error",
        r"No such file or directory: '(?![^']*/bugbook-)/",
        r"^KeyError: '(?!(LOCAL_)?(RANK|WORLD_)|MASTER_)[A-Z\d]+_[A-Z\d_]+'",  # a variable
    ),
    Reason.CONFINED,
)
LACKS_A_GPU = {Reason.NO_CUDA, Reason.NO_GPU, Reason.TOO_FEW_GPUS, Reason.ASKS_FOR_GPU}
LACKS_A_GPU |= {Reason.SKIPPED_A_GPU, *BROKEN_GPU.values()}
# The same words from inside torch would be a failure of torch's.
IN_THE_SCRIPT = {
    r"^AttributeError: (module '[\w.]+'|(type object )?'(Tensor|Parameter)'( object)?"
    r"|'_OpNamespace'.*) has no attribute": Reason.MISSING_API,
    r"^TypeError: .*(unexpected keyword argument|keywords were incorrect|takes no keyword)": (
        Reason.MISSING_API
    ),
    r"^(NameError|UnboundLocalError)|'ellipsis' object|not ellipsis": Reason.UNDEFINED_NAME,
    r"^(Syntax|Indentation|Tab)Error": Reason.SYNTAX,
    r"^EOFError: EOF when reading a line": Reason.READS_STDIN,
    r"^FileNotFoundError": Reason.MISSING_FILE,
}
# A gap can be the bug that someone reports, so these count only where the bug is another.
NOT_YET_WRITTEN = {
    r"not implemented for '\w+'|derivative for \S+ is not implemented"
    r"|Could not run '\S+' with arguments from the|Batching rule not implemented": (
        Reason.MISSING_API
    ),
}

# torch warns whenever it counts the GPUs of a broken machine, as any backward pass does.
_WARNING = re.compile(r"^.*CUDA initialization: .*$", re.MULTILINE)


def find(text: str, obstacles: Mapping[str, Reason]) -> Reason | None:
    return next((why for found, why in obstacles.items() if re.search(found, text, re.S)), None)


def broken_gpu(text: str) -> Reason | None:
    """What is wrong with the machine's GPU, if an error's text says that something is."""
    return find(text, BROKEN_GPU)


def without_warnings(output: str) -> str:
    return _WARNING.sub("", output)
