"""One call of an operator: a thing to mutate, to run, and to write out as source."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from bugbook.hunt.cases.literals import Name, literal, tensor_literal

Slot = int | str  # a position or a keyword


def map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(map_tensors(item, change) for item in value)
    if type(value) is dict:
        return {key: map_tensors(item, change) for key, item in value.items()}
    return value


@dataclass(frozen=True, eq=False)
class Call:
    """Its tensors stay on the CPU and are never passed on: each run makes copies."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    expression: str  # how a script names the function
    definitions: str = ""  # what a script needs before that
    device: str = "cpu"
    kept_on_cpu: frozenset[int] = frozenset()  # indexes into `tensors`
    backward: bool = False
    tensors: list[Tensor] = field(init=False)

    def __post_init__(self) -> None:
        found: list[Tensor] = []
        map_tensors((self.args, dict(self.kwargs)), found.append)
        object.__setattr__(self, "tensors", found)

    def with_tensors(self, tensors: Sequence[Any]) -> "Call":
        args, kwargs = self._filled(tensors)
        return replace(self, args=args, kwargs=kwargs)

    def with_argument(self, slot: Slot, value: object) -> "Call":
        if isinstance(slot, str):
            return replace(self, kwargs={**self.kwargs, slot: value})
        return replace(self, args=(*self.args[:slot], value, *self.args[slot + 1 :]))

    def on(self, device: str, kept_on_cpu: frozenset[int] = frozenset()) -> "Call":
        # A call that names its own device would otherwise send its result back to the CPU.
        moved = self.with_argument("device", device) if self.kwargs.get("device") else self
        return replace(moved, device=device, kept_on_cpu=kept_on_cpu)

    def with_backward(self, backward: bool = True) -> "Call":
        return replace(self, backward=backward)

    def passes(self) -> list["Call"]:
        """The forward pass, and the backward pass if any input could have a gradient."""
        backward = self.with_backward()
        return [self, backward] if any(map(backward._tracks_gradient, self.tensors)) else [self]

    def device_of(self, index: int) -> str:
        return "cpu" if index in self.kept_on_cpu else self.device

    def _tracks_gradient(self, tensor: Tensor) -> bool:
        return self.backward and (tensor.is_floating_point() or tensor.is_complex())

    def _filled(self, tensors: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        supply = iter(tensors)
        args, kwargs = map_tensors((self.args, dict(self.kwargs)), lambda _: next(supply))
        return args, kwargs

    def apply(self, tensors: Sequence[Tensor]) -> list[Any]:
        """The outputs, as a flat list, when `tensors` stand in for the call's own."""
        args, kwargs = self._filled(tensors)
        torch.default_generator.manual_seed(0)
        if self.device.startswith("cuda"):
            torch.cuda.manual_seed_all(0)
        leaves: list[Any] = tree_leaves(self.function(*args, **kwargs))
        return leaves

    def inputs(self) -> list[Tensor]:
        copies = [
            tensor.clone(memory_format=torch.contiguous_format).to(self.device_of(index))
            for index, tensor in enumerate(self.tensors)
        ]
        return [copy.requires_grad_(self._tracks_gradient(copy)) for copy in copies]

    def run(self) -> list[Any]:
        """The outputs, or with `backward` the gradients of the inputs."""
        inputs = self.inputs()
        outputs = self.apply(inputs)
        if not self.backward:
            return outputs
        tracked = [out for out in outputs if getattr(out, "requires_grad", False)]
        # A gradient of ones would look the same however its dims were mixed up.
        upstream = [torch.rand(out.shape, dtype=out.dtype).to(out.device) for out in tracked]
        wanted = [tensor for tensor in inputs if tensor.requires_grad]
        if not (tracked and wanted):
            return []
        return list(torch.autograd.grad(tracked, wanted, upstream, allow_unused=True))

    # The same in source.

    def input_lines(self) -> Iterator[str]:
        for index, tensor in enumerate(self.tensors):
            source = tensor_literal(tensor, self.device_of(index))
            yield f"arg{index} = {source}{'.requires_grad_()' * self._tracks_gradient(tensor)}"

    def source(self, names: Sequence[str] | None = None) -> str:
        names = names or [f"arg{index}" for index in range(len(self.tensors))]
        args, kwargs = self._filled([Name(name) for name in names])
        keywords = (f"{key}={literal(value)}" for key, value in kwargs.items())
        return f"{self.expression}({', '.join([*map(literal, args), *keywords])})"

    def run_lines(self) -> list[str]:
        """What `run` does. The last line is the expression for its result."""
        lines = ["torch.manual_seed(0)", *self.input_lines()]
        if not self.backward:
            return [*lines, self.source()]
        wanted = [f"arg{i}" for i, t in enumerate(self.tensors) if self._tracks_gradient(t)]
        return [
            *lines,
            f"outs = torch.utils._pytree.tree_leaves({self.source()})",
            'outs = [out for out in outs if getattr(out, "requires_grad", False)]',
            "upstream = [torch.rand(out.shape, dtype=out.dtype).to(out.device) for out in outs]",
            f"torch.autograd.grad(outs, [{', '.join(wanted)}], upstream, allow_unused=True)",
        ]

    def function_lines(self, header: str, first: Sequence[str] = ()) -> list[str]:
        *steps, result = self.run_lines()
        return ["", header, *(f"    {line}" for line in (*first, *steps, f"return {result}")), ""]

    def script(self, lines: Sequence[str], imports: Sequence[str] = ()) -> str:
        head = "".join(f"import {module}\n" for module in (*imports, "torch"))
        parts = (head, self.definitions, "\n".join(lines))
        script = "\n\n".join(part.strip("\n") for part in parts if part) + "\n"
        return re.sub(r"(?<!\n)\n\n(?=def |@|class )", "\n\n\n", script)

    def bare_script(self) -> str:
        """The call alone, for one that crashes."""
        return self.script(self.run_lines()[1:])

    def describe(self, name: str) -> str:
        """The call with shapes for tensors, such as `lerp(cpu[], cuda:0[5], 0.5)`."""
        shapes = [
            f"{self.device_of(index)}{list(tensor.shape)}"
            for index, tensor in enumerate(self.tensors)
        ]
        if self.expression.startswith("torch.Tensor."):  # its arguments may have another order
            name = self.expression.removeprefix("torch.")
        named = replace(self, expression=name).source(shapes)
        return f"the backward pass of {named}" if self.backward else named
