"""Tell an operator's clean refusal from an error that it was never meant to raise."""

import dis
import linecache
import re
import traceback
from pathlib import Path

_CALLERS = ("bugbook.hunt.cases.results", "torch.autograd")  # of the operator's own code
_INTERNAL = re.compile(
    r"INTERNAL ASSERT FAILED|please report a bug|invalid configuration argument", re.IGNORECASE
)
_DEVICE_FAULT = re.compile(
    r"illegal memory access|device-side assert|unspecified launch failure|misaligned address"
    r"|illegal instruction was|launch timed out|uncorrectable|hardware stack error"
    r"|CUDA error: unknown error|STATUS_EXECUTION_FAILED|busy or unavailable"
)
_MISPLACED = re.compile(
    r"on the same device|on different devices?|Input type .*cuda.* and \w+ type|device mismatch"
    r"|device type tensor to numpy|device type for generator|cannot be accessed from Triton",
    re.IGNORECASE,
)
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|bad_alloc")


def is_operators(error: BaseException) -> bool:
    """Whether it came out of the call or of a backward pass. Any other is a fault of bugbook."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__") in _CALLERS for frame, _ in frames)


def headline(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    # The folders of the machine that built torch say nothing here.
    first_line = re.sub(r'"?(?<![\w.])/[\w./+-]*/([\w.+-]+)"?', r"\1", first_line)
    return f"{type(error).__name__}: {first_line[:300]}".removesuffix(": ")


def is_device_fault(error: BaseException | str) -> bool:
    """Whether the GPU is left in a state in which nothing more should be asked of it."""
    return _DEVICE_FAULT.search(str(error)) is not None


def is_misplaced(error: BaseException | str) -> bool:
    """Whether it says that a tensor is not on the device where it is needed."""
    return _MISPLACED.search(str(error)) is not None


def is_ordinary_error(error: BaseException) -> bool:
    """Whether the operator raised it, and it tells of no broken invariant, GPU or memory."""
    grave = is_internal(error) or is_device_fault(error) or is_out_of_memory(error)
    return is_operators(error) and not grave


def is_deliberate(error: BaseException) -> bool:
    """Whether it comes from a `raise` or an `assert`, or straight from a compiled operator."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not last or Path(last.tb_frame.f_code.co_filename).parent == Path(__file__).parent:
        return True
    return last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)) is not None


def is_internal(error: BaseException) -> bool:
    if _INTERNAL.search(str(error)) or isinstance(error, SystemError):
        return True
    if not isinstance(error, AssertionError):
        return False
    # An `assert` statement is how most Python operators check their arguments, and torch's own
    # Python code spells that check `raise AssertionError`. Elsewhere that means "cannot happen".
    frame = traceback.extract_tb(error.__traceback__)[-1]
    statement = linecache.getline(frame.filename, frame.lineno or 0).encode()[frame.colno :]
    return statement.startswith(b"raise") and "torch" not in Path(frame.filename).parts


def cause_of(message: str) -> str:
    """An internal error without the parts that vary between the operators that share it."""
    if found := re.search(r"(?:\w+: )?(.*) INTERNAL ASSERT FAILED at ([\w.]+)", message):
        return f"the internal assert {found[1]} in {found[2]}"
    if "invalid configuration argument" in message:
        return "a kernel launch with an impossible grid"
    return re.sub(r"\d+", "N", message)
