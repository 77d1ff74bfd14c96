"""Find a float32 product whose backward pass was compiled under the caller's autocast."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from bugbook.auditing.hits import Line
    from bugbook.auditing.watch import Watch

# Their derivatives are products too. A convolution's is an operator that autocast leaves alone.
_PRODUCTS = {"linear", "matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "einsum"}
_TORCH = f"{Path(torch.__file__).parent}/"
_LARGEST_DIM = 8


def install(watch: Watch) -> None:
    waiting: dict[Line, tuple[str, partial[str | None]]] = {}

    # This sees Dynamo's graph, so it also runs when the compiled code comes from a cache.
    def compiled(result: object, graph: Any, *args: object, **kwargs: object) -> None:
        setting = getattr(torch._functorch.config, "backward_pass_autocast", "same_as_forward")
        casting = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
        if setting != "same_as_forward" or not casting:
            return
        for node, device in _float32_products(graph):
            if device in casting:
                confirm = partial(_replay, *_shrunk(node), torch.get_autocast_dtype(device))
                waiting.setdefault(_line_of(node, watch.line()), (device, confirm))

    @watch.imported("torch._dynamo.backends.common")
    def imported(module: Any) -> None:
        watch.in_compiler(module, "aot_module_simplified")(compiled)

    @watch.before(torch.autograd, "_engine_run_backward")
    def backward(*args: object, **kwargs: object) -> None:
        while waiting:
            line, (device, confirm) = waiting.popitem()
            if not torch.is_autocast_enabled(device):  # or else eager code would round it too
                watch.suspect(confirm, at=line)


def _value(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def _float32_products(graph: Any) -> Iterator[tuple[Any, str]]:
    for module in graph.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if node.op == "call_module":  # torch 2.4 does not trace into its own modules
                is_product = isinstance(module.get_submodule(node.target), torch.nn.Linear)
            else:
                name = getattr(node.target, "__name__", node.target)
                is_product = node.op.startswith("call") and name in _PRODUCTS
            result = _value(node)
            is_float32 = getattr(result, "dtype", None) == torch.float32
            if is_product and is_float32 and result.requires_grad:
                yield node, result.device.type


def _shrunk(node: Any) -> tuple[Any, Any]:
    """The node's function, and its arguments with a small shape in place of each tensor."""

    def shape(argument: Any) -> Any:
        if not isinstance(value := _value(argument), torch.Tensor):
            return value if isinstance(value, int | float) else 1
        # Comparing a symbolic size would add a guard.
        return _Shape(min(n, _LARGEST_DIM) if isinstance(n, int) else _hint(n) for n in value.shape)

    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), shape)
    if node.op == "call_module":
        return torch.matmul, ((_Shape([_LARGEST_DIM] * 2), _Shape([_LARGEST_DIM] * 2)), {})
    function = getattr(torch.Tensor, node.target) if node.op == "call_method" else node.target
    return function, (args, kwargs)


class _Shape:
    def __init__(self, sizes: Any) -> None:
        self.sizes = list(sizes)


def _hint(size: Any) -> int:
    return _LARGEST_DIM if size.node.hint is None else min(int(size.node.hint), _LARGEST_DIM)


def _replay(function: Any, arguments: Any, half: torch.dtype) -> str | None:
    """Compare the call's gradients on random numbers, with and without autocast."""
    random = partial(torch.randn, generator=torch.Generator(), dtype=torch.float32, device="cpu")
    inputs: list[torch.Tensor] = []

    def fill(argument: Any) -> Any:
        if isinstance(argument, _Shape):
            inputs.append(argument := random(argument.sizes, requires_grad=True))
        return argument

    args, kwargs = torch.fx.node.map_aggregate(arguments, fill)
    with torch.enable_grad():
        result = function(*args, **kwargs)
    gradients = partial(torch.autograd.grad, result, inputs, random(result.shape), True)
    exact = gradients()
    with torch.autocast("cpu", half, cache_enabled=False):
        rounded = gradients()
    error = max(float((a - b).norm() / b.norm()) for a, b in zip(rounded, exact, strict=True))
    if not error > 1e-5:
        return None
    overflow = f", and infinite past {torch.finfo(half).max:,.0f}" if half == torch.float16 else ""
    return (
        f"this float32 product's backward pass was compiled in {str(half).removeprefix('torch.')}, "
        f"so its gradient is off by {error:.2%} on random inputs{overflow}"
    )


def _line_of(node: Any, call: Line) -> Line:
    frames = re.findall(r'File "(.+?)", line (\d+)', node.meta.get("stack_trace") or "")
    outside = [(file, int(line)) for file, line in frames if not file.startswith(_TORCH)]
    if not outside:
        return call
    if "-packages/" not in outside[-1][0]:
        return type(call)(*outside[-1])
    return type(call)(*outside[-1], call.user_file or call.file, call.user_line or call.line)
