"""One call of an operator: a thing to mutate, to run, and to write out as source."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from bugbook.hunt.cases import results
from bugbook.hunt.cases.comparing import is_inexact
from bugbook.hunt.cases.copying import copy_of, copy_to
from bugbook.hunt.cases.errors import operator_code
from bugbook.hunt.cases.literals import Name, Spelled, literal, tensor_literal
from bugbook.hunt.cases.modules import FUNCTION, STATE, ModuleFunction
from bugbook.hunt.cases.names import apart

Slot = int | str  # a position or a keyword
_LEAVES = "torch.utils._pytree.tree_leaves"
_RESULTS_OF = inspect.getsource(results).partition("\n\n")[2]


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map_leaves(item, change) for item in value)
    if type(value) is dict:
        return {key: map_leaves(item, change) for key, item in value.items()}
    return change(value)


def map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    return map_leaves(value, lambda leaf: change(leaf) if isinstance(leaf, Tensor) else leaf)


def tracked_in(outputs: Sequence[Any]) -> list[Tensor]:
    return [out for out in outputs if isinstance(out, Tensor) and out.requires_grad]


@dataclass(frozen=True, eq=False)
class Call:
    """Its tensors stay on the CPU and are never passed on: each run makes copies.

    The copies keep their strides and offsets. A module's parameters and buffers come last.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    expression: str  # how a script names the function
    definitions: str = ""  # what a script needs before that
    device: str = "cpu"
    kept_on_cpu: frozenset[int] = frozenset()  # indexes into `tensors`
    backward: bool = False
    spelled: str = ""  # what a finished script has for `expression`, when that only holds its place
    note: str = ""  # what to do before a script can run
    # For each run of this call or a changed one, whether torch's pytree found all its results.
    simple: set[bool] = field(default_factory=set)
    tensors: list[Tensor] = field(init=False)

    def __post_init__(self) -> None:
        found: list[Tensor] = []
        map_tensors((self.args, dict(self.kwargs)), found.append)
        object.__setattr__(self, "tensors", found)

    @classmethod
    def of_module(
        cls,
        module: torch.nn.Module,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        expression: str,  # that makes the module, whatever its weights
        definitions: str = "",
        method: str = "forward",
    ) -> "Call":
        leaves = (*tree_leaves((args, dict(kwargs))), *module.parameters(), *module.buffers())
        function = ModuleFunction(module, method, {t.dtype for t in leaves if is_inexact(t)})
        state = {name: tensor.detach() for name, tensor in function.state.items()}
        definitions = f"{definitions}\n\n\n{function.source(expression)}".lstrip()
        return cls(function, args, {**kwargs, STATE: state}, FUNCTION, definitions)

    @property
    def state(self) -> dict[int, str]:
        """The indexes into `tensors` of a module's parameters and buffers, with their names."""
        names = self.kwargs[STATE] if isinstance(self.function, ModuleFunction) else ()
        return dict(enumerate(names, len(self.tensors) - len(names)))

    @property
    def operands(self) -> range:
        """The indexes of the other tensors, which the caller passes."""
        return range(len(self.tensors) - len(self.state))

    def is_buffer(self, index: int) -> bool:
        function = self.function
        return isinstance(function, ModuleFunction) and self.state.get(index) in function.buffers

    def with_dtype(self, dtype: torch.dtype) -> "Call":
        """Every real floating-point tensor converted, as `Module.to` converts them."""
        return self.with_tensors(
            [copy_to(t, "cpu", dtype) if t.is_floating_point() else t for t in self.tensors]
        )

    def with_tensors(self, tensors: Sequence[Any]) -> "Call":
        args, kwargs = self._filled(tensors)
        return replace(self, args=args, kwargs=kwargs)

    def with_argument(self, slot: Slot, value: object) -> "Call":
        if isinstance(slot, str):
            kwargs = sorted({**self.kwargs, slot: value}.items(), key=lambda item: item[0] == STATE)
            return replace(self, kwargs=dict(kwargs))
        return replace(self, args=(*self.args[:slot], value, *self.args[slot + 1 :]))

    def on(self, device: str, kept_on_cpu: frozenset[int] = frozenset()) -> "Call":
        # A call that names its own device would otherwise send its result back to the CPU.
        moved = self
        arguments: list[tuple[Slot, Any]] = [*enumerate(self.args), *self.kwargs.items()]
        for slot, value in arguments:
            as_text = isinstance(value, str) and (slot == "device" or value == "cpu")
            if as_text or isinstance(value, torch.device):
                moved = moved.with_argument(slot, device if as_text else torch.device(device))
        return replace(moved, device=device, kept_on_cpu=kept_on_cpu)

    def with_backward(self, backward: bool = True) -> "Call":
        return replace(self, backward=backward)

    def passes(self) -> list["Call"]:
        """The forward pass, and the backward pass if any input could have a gradient."""
        backward = self.with_backward()
        return [self, backward] if backward.tracked else [self]

    def device_of(self, index: int) -> str:
        return "cpu" if index in self.kept_on_cpu else self.device

    @property
    def tracked(self) -> list[int]:
        """The indexes of the tensors whose gradients a run gives."""
        return [
            index
            for index, tensor in enumerate(self.tensors if self.backward else ())
            if is_inexact(tensor) and not self.is_buffer(index)
        ]

    def _filled(self, tensors: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        supply = iter(tensors)
        args, kwargs = map_tensors((self.args, dict(self.kwargs)), lambda _: next(supply))
        return args, kwargs

    def _apply(self, tensors: Sequence[Tensor]) -> tuple[list[Any], list[Any]]:
        def function(*args: Any, **kwargs: Any) -> Any:
            leaves.extend(tree_leaves(result := self.function(*args, **kwargs)))
            return result

        leaves: list[Any] = []
        args, kwargs = map_leaves(self._filled(tensors), lambda leaf: copy_of(Spelled.unwrap(leaf)))
        torch.default_generator.manual_seed(0)
        if self.device.startswith("cuda"):
            torch.cuda.manual_seed_all(0)
        with operator_code():
            returned, held = results.results_of(function, *args, **kwargs)
        same = list(map(id, returned)) == list(map(id, leaves)) and len(held) == len(tensors)
        self.simple.add(same and not tracked_in(held))
        return returned, held

    def returned(self, tensors: Sequence[Tensor]) -> list[Any]:
        """The parts of what it returns, when `tensors` stand in for the call's own."""
        return self._apply(tensors)[0]

    def apply(self, tensors: Sequence[Tensor]) -> list[Any]:
        """Its results: what it returns, and then its arguments, to which it may have written."""
        returned, held = self._apply(tensors)
        return [*returned, *held]

    def inputs(self) -> list[Tensor]:
        tracked = self.tracked
        return [
            copy_to(tensor, self.device_of(index)).requires_grad_(index in tracked)
            for index, tensor in enumerate(self.tensors)
        ]

    def run(self, change: Callable[[Tensor], Tensor] = lambda x: x) -> list[Any]:
        """The results, or with `backward` the gradients of the inputs."""
        inputs = self.inputs()
        outputs = self.apply([change(tensor) for tensor in inputs])
        if not self.backward:
            return outputs
        tracked = tracked_in(outputs)
        # A gradient of ones would look the same however its dims were mixed up.
        upstream = [
            torch.rand(out.shape, dtype=torch.cfloat if out.is_complex() else None).to(out)
            for out in tracked
        ]
        wanted = [tensor for tensor in inputs if tensor.requires_grad]
        if not (tracked and wanted):
            return []
        with operator_code():
            return list(torch.autograd.grad(tracked, wanted, upstream, allow_unused=True))

    # The same in source.

    def input_lines(self) -> Iterator[str]:
        tracked = self.tracked
        for index, tensor in enumerate(self.tensors):
            source = tensor_literal(tensor, self.device_of(index))
            yield f"arg{index} = {source}{'.requires_grad_()' * (index in tracked)}"

    def source(self, names: Sequence[str] | None = None) -> str:
        names = names or [f"arg{index}" for index in range(len(self.tensors))]
        args, kwargs = self._filled([Name(name) for name in names])
        keywords = (f"{key}={literal(value)}" for key, value in kwargs.items())
        return f"{self.expression}({', '.join([*map(literal, args), *keywords])})"

    def results_source(self, names: Sequence[str] | None = None, held: bool = True) -> str:
        """What `apply` gives, or what `returned` does."""
        if self.simple == {True}:
            tensors = "".join(f", arg{index}" for index in range(len(self.tensors)))
            return (
                f"{_LEAVES}({f'[{self.source(names)}{tensors}]' if held else self.source(names)})"
            )
        source = f"results_of({self.expression}, {self.source(names)[len(self.expression) + 1 :]}"
        return f"{_LEAVES}({source})" if held else f"{source}[0]"

    def tracked_lines(self, names: Sequence[str] | None = None) -> list[str]:
        return [
            f"outs = {self.results_source(names, held=self.simple != {True})}",
            'outs = [out for out in outs if getattr(out, "requires_grad", False)]',
        ]

    def run_lines(self) -> list[str]:
        """What `run` does. The last line is the expression for its result."""
        lines = ["torch.manual_seed(0)", *self.input_lines()]
        if not self.backward:
            return [*lines, self.results_source()]
        wanted = [f"arg{i}" for i in self.tracked]
        return [
            *lines,
            *self.tracked_lines(),
            "dtypes = [torch.cfloat if out.is_complex() else None for out in outs]",
            "upstream = [torch.rand(o.shape, dtype=dtype).to(o) for o, dtype in zip(outs, dtypes)]",
            f"torch.autograd.grad(outs, [{', '.join(wanted)}], upstream, allow_unused=True)",
        ]

    def function_lines(self, header: str, first: Sequence[str] = ()) -> list[str]:
        *steps, result = self.run_lines()
        return ["", header, *(f"    {line}" for line in (*first, *steps, f"return {result}")), ""]

    def script(self, lines: Sequence[str], imports: Sequence[str] = ()) -> str:
        head = "".join(f"import {module}\n" for module in (*imports, "torch"))
        body = "\n".join(lines)
        if "results_of(" in body:
            body = f"{_RESULTS_OF}\n\n{body.lstrip()}"
        if self.spelled:
            body = apart(body, self.definitions).replace(self.expression, self.spelled)
        parts = (head, self.definitions, body)
        script = "\n\n".join(part.strip("\n") for part in parts if part) + "\n"
        return re.sub(r"(?<!\n)\n\n(?=def |@|class )", "\n\n\n", script)

    def bare_script(self) -> str:
        """The call alone, for one that crashes."""
        lines = self.run_lines()[1:]
        return self.script(lines if self.backward else [*lines[:-1], self.source()])

    def describe(self, name: str) -> str:
        """The call with shapes for tensors, such as `softmax(<2×3 tensor on cuda:0>, dim=1)`."""
        shapes = [
            _in_words(tensor, "" if self.device == "cpu" else f" on {self.device_of(index)}")
            for index, tensor in enumerate(self.tensors)
        ]
        if self.expression.startswith("torch.Tensor."):  # its arguments may have another order
            name = self.expression.removeprefix("torch.")
        kwargs = {key: value for key, value in self.kwargs.items() if key != STATE}
        args, kwargs = map_leaves((self.args, kwargs), _in_brief)
        named = replace(self, expression=name, args=args, kwargs=kwargs).source(shapes)
        return f"the backward pass of {named}" if self.backward else named


def _in_brief(argument: Any) -> Any:
    if isinstance(argument, Spelled) and "(" in argument.source:
        return Name(f"<{type(argument.value).__name__}>")
    return argument


def _in_words(tensor: Tensor, where: str) -> str:
    shape = {0: "0-dim", 1: f"{tensor.numel()}-element"}.get(tensor.ndim)
    dtype = "" if tensor.dtype == torch.float32 else f" {str(tensor.dtype).removeprefix('torch.')}"
    return f"<{shape or '×'.join(map(str, tensor.shape))}{dtype} tensor{where}>"
