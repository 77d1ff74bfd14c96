"""Recognise that a machine's GPU could not be used, whatever a script then made of that."""

import ast
import re
import warnings

# No bug of torch's looks like these, so they outrank a signature that happens to match.
_BROKEN = {
    r"devices?(\(s\))? (is/)?are busy or unavailable": "the GPU is busy or unavailable",
    r"driver on your system is too old|driver version is insufficient"
    r"|PTX was compiled with an unsupported toolchain|not supported in the installed CUDA driver": (
        "the GPU driver is too old"
    ),
    r"system not yet initialized": "the GPU system is not ready",
    r"unsupported display driver / cuda driver combination": "the GPU driver's parts do not match",
    r"forward compatibility was attempted on non supported HW": (
        "the GPU driver's compatibility package does not support this GPU"
    ),
    r"no kernel image is available": "this build of torch has no kernels for this GPU",
}
# torch warns whenever it counts the GPUs of a broken machine, as any backward pass does.
_WARNING = re.compile(r"^.*CUDA initialization: .*$", re.MULTILINE)
_NAMES_A_GPU = re.compile(r"'cuda[:']|\.cuda\(|\.cuda\.\w+Tensor")
_HAS_GPUS = r"(cuda|accelerator)\.(is_available\(\)|device_count\(\)( >=? \d+)?)"
_LACKS_GPUS = rf"not (\w+\.)*{_HAS_GPUS}|(cuda|accelerator)\.device_count\(\) (<=? \d+|== 0)"
_LEAVES = re.compile(r"raise|assert False|(sys\.)?exit\(|quit\(")


def broken_gpu(text: str) -> str | None:
    """What is wrong with the machine, if an error's text says that something is."""
    return next((why for pattern, why in _BROKEN.items() if re.search(pattern, text)), None)


def without_warnings(output: str) -> str:
    return _WARNING.sub("", output)


def names_a_gpu(source: str) -> bool:
    return _NAMES_A_GPU.search(ast.unparse(_parse(source))) is not None


def gave_up_for_a_gpu(source: str, line: int) -> bool:
    """Whether `line` is in `assert torch.cuda.is_available()`, or an `if` to the same end."""
    if not re.search(_HAS_GPUS, source):
        return False
    exits: list[ast.stmt] = []
    for node in ast.walk(_parse(source)):
        if isinstance(node, ast.Assert) and _is(_HAS_GPUS, node.test):
            exits.append(node)
        elif isinstance(node, ast.If):
            without = node.body if _is(_LACKS_GPUS, node.test) else []
            without = node.orelse if _is(_HAS_GPUS, node.test) else without
            exits += [last for last in without[-1:] if _LEAVES.match(ast.unparse(last))]
    return any(node.lineno <= line <= (node.end_lineno or 0) for node in exits)


def _is(pattern: str, test: ast.expr) -> bool:
    parts = test.values if isinstance(test, ast.BoolOp) else [test]
    return all(re.fullmatch(rf"(\w+\.)*({pattern})", ast.unparse(part)) for part in parts)


def _parse(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])
