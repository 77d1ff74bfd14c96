"""One call of an operator, which can be changed, run, and written as source."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from bugbook.hunt.cases.comparing import is_inexact
from bugbook.hunt.cases.copying import copy_of, copy_to
from bugbook.hunt.cases.literals import Lambda, Name, Spelled, literal, tensor_literal
from bugbook.hunt.cases.modules import FUNCTION, STATE, ModuleFunction
from bugbook.hunt.cases.names import apart
from bugbook.hunt.cases.passes import Pass, backward_pass, forward_pass, tracked
from bugbook.hunt.cases.results import results_of
from bugbook.hunt.cases.scripts import define, joined, source_of

Slot = int | str  # a position or a keyword
_LEAVES = "torch.utils._pytree.tree_leaves"
_SEED = "torch.manual_seed(0)"
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth")


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Like pytree's `tree_map`, which is too slow for every run, and also opens named tuples."""
    if type(value) in (list, tuple):
        return type(value)([map_leaves(item, change) for item in value])
    if type(value) is dict:
        return {key: map_leaves(item, change) for key, item in value.items()}
    return change(value)


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(value, leaves.append)
    return leaves


@dataclass(frozen=True, eq=False)
class Call:
    """An operator with its arguments, the device to run on, and the pass to run.

    Its tensors stay on the CPU and are never passed on: each run makes copies, which keep their
    strides and offsets. A module's parameters and buffers come last among them.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    expression: str  # how a script names the function
    definitions: str = ""  # what a script needs before that
    device: str = "cpu"
    kept_on_cpu: frozenset[int] = frozenset()  # indexes into `tensors`
    backward: bool = False
    wanted: tuple[int, ...] | None = None  # the tensors whose gradients it gives, if not all
    returned_only: bool = False  # its results leave out the arguments
    sources: Mapping[int, str] = field(default_factory=dict)  # of the tensors made by `drawn`
    n: int | None = None  # the length that those sources and the arguments may name
    spelled: str = ""  # what a finished script has for `expression`, when that only holds its place
    note: str = ""  # what to do before a script can run
    # What the runs of this call and of changed ones gave: "tensor", "pytree" or "other".
    result_forms: set[str] = field(default_factory=set)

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
        state = {k: t.detach() for k, t in (*module.named_parameters(), *module.named_buffers())}
        definitions = joined(definitions, function.source(expression))
        return cls(function, args, {**kwargs, STATE: state}, FUNCTION, definitions)

    @cached_property
    def tensors(self) -> list[Tensor]:
        leaves = leaves_of((self.args, dict(self.kwargs)))
        return [leaf for leaf in leaves if isinstance(leaf, Tensor)]

    @property
    def arguments(self) -> list[tuple[Slot, Any]]:
        return [*enumerate(self.args), *self.kwargs.items()]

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

    def device_of(self, index: int) -> str:
        return "cpu" if index in self.kept_on_cpu else self.device

    @cached_property
    def tracked(self) -> tuple[int, ...]:
        """The indexes of the tensors whose gradients a run gives."""
        if not self.backward:
            return ()
        every = (i for i, x in enumerate(self.tensors) if is_inexact(x) and not self.is_buffer(i))
        return self.wanted or tuple(every)

    # Changed calls.

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Call":
        args, kwargs = self._filled(tensors)
        return replace(self, args=args, kwargs=kwargs, sources={})

    def drawn(self, sources: Mapping[int, str]) -> "Call":
        """With some tensors made from source, in `n`. Its scripts repeat that source."""
        torch.default_generator.manual_seed(0)
        tensors = list(self.tensors)
        for index, source in sources.items():
            tensors[index] = Lambda(f"lambda n: {source}")(self.n)
        return replace(self.with_tensors(tensors), sources=sources)

    def with_dtype(self, dtype: torch.dtype) -> "Call":
        """Every real floating-point tensor converted, as `Module.to` converts them."""
        tensors, sources = list(self.tensors), dict(self.sources)
        for index, tensor in enumerate(tensors):
            if tensor.is_floating_point() and tensor.dtype != dtype:
                tensors[index] = copy_to(tensor, "cpu", dtype)
                if index in sources:
                    sources[index] = f"({sources[index]}).to({dtype})"
        return replace(self.with_tensors(tensors), sources=sources)

    def with_argument(self, slot: Slot, value: object) -> "Call":
        if isinstance(slot, str):
            kwargs = sorted({**self.kwargs, slot: value}.items(), key=lambda item: item[0] == STATE)
            return replace(self, kwargs=dict(kwargs))
        return replace(self, args=(*self.args[:slot], value, *self.args[slot + 1 :]))

    def on(self, device: str, kept_on_cpu: frozenset[int] = frozenset()) -> "Call":
        # A call that names its own device would otherwise send its result back to the CPU.
        moved = self
        for slot, value in self.arguments:
            as_text = isinstance(value, str) and (slot == "device" or value == "cpu")
            if as_text or isinstance(value, torch.device):
                moved = moved.with_argument(slot, device if as_text else torch.device(device))
        return replace(moved, device=device, kept_on_cpu=kept_on_cpu)

    def with_backward(self, wanted: Sequence[int] = ()) -> "Call":
        """The backward pass, for the gradients of the tensors at these indexes or else of all."""
        return replace(self, backward=True, wanted=tuple(wanted) or None)

    @property
    def forward(self) -> "Call":
        return self._forward if self.backward else self

    @cached_property
    def _forward(self) -> "Call":
        """Always the same object, because what is learnt about a call is cached by identity."""
        return replace(self, backward=False)

    def passes(self) -> list["Call"]:
        """The forward pass, and the backward pass if any input could have a gradient."""
        backward = self.with_backward()
        return [self, backward] if backward.tracked else [self]

    def _filled(self, tensors: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        supply = iter(tensors)
        args, kwargs = map_leaves(
            (self.args, dict(self.kwargs)),
            lambda leaf: next(supply) if isinstance(leaf, Tensor) else leaf,
        )
        return args, kwargs

    # Running it.

    def inputs(self) -> list[Tensor]:
        """Fresh copies of its tensors, on their devices."""
        return [
            copy_to(tensor, self.device_of(index)).requires_grad_(index in self.tracked)
            for index, tensor in enumerate(self.tensors)
        ]

    def op(self, *tensors: Tensor) -> list[Any]:
        """Its results: what it returns, and then its arguments, to which it may have written."""
        returned, held = self._apply(tensors)
        return returned if self.returned_only else [*returned, *held]

    def returned(self, tensors: Sequence[Tensor]) -> list[Any]:
        """The parts of what it returns, when `tensors` stand in for the call's own."""
        return self._apply(tensors)[0]

    def _apply(self, tensors: Sequence[Tensor]) -> tuple[list[Any], list[Any]]:
        supply, result = iter(tensors), None

        def argument(leaf: Any) -> Any:
            return next(supply) if isinstance(leaf, Tensor) else copy_of(Spelled.unwrap(leaf))

        def function(*args: Any, **kwargs: Any) -> Any:
            nonlocal result
            return (result := self.function(*args, **kwargs))

        args, kwargs = map_leaves((self.args, dict(self.kwargs)), argument)
        torch.default_generator.manual_seed(0)
        if self.device.startswith("cuda"):
            torch.cuda.manual_seed_all(0)
        returned, held = results_of(function, *args, **kwargs)
        plain_arguments = len(held) == len(tensors) and not tracked(held)
        self.result_forms.add(_form_of(result, returned) if plain_arguments else "other")
        return returned, held

    @property
    def own_pass(self) -> Pass:
        return backward_pass if self.backward else forward_pass

    def run(self) -> list[Any]:
        """The results, or with `backward` the gradients of the inputs."""
        return self.own_pass(self.op, self.inputs())

    # Writing it as source.

    @property
    def _names(self) -> list[str]:
        return [f"arg{index}" for index in range(len(self.tensors))]

    def source(self, names: Sequence[str] | None = None) -> str:
        """The call, with these names for its tensors, or else arg0, arg1 and so on."""
        return f"{self.expression}({self._arguments_source(names or self._names)})"

    def _arguments_source(self, names: Sequence[str]) -> str:
        args, kwargs = self._filled([Name(name) for name in names])
        keywords = (f"{key}={literal(value)}" for key, value in kwargs.items())
        return ", ".join([*map(literal, args), *keywords])

    def op_source(self, name: str) -> str:
        """Defines `op` under this name, in the shortest form that fits the results so far."""
        parts = [self.source(), *(() if self.returned_only or self.backward else self._names)]
        if self.result_forms == {"tensor"}:
            results = f"[{', '.join(parts)}]"
        elif self.result_forms and "other" not in self.result_forms:
            results = f"{_LEAVES}([{', '.join(parts)}])"
        else:
            both = f"results_of({self.expression}, {self._arguments_source(self._names)})"
            results = f"{both}[0]" if self.returned_only else f"{_LEAVES}({both})"
        return define(name, self._names, [_SEED, f"return {results}"])

    def inputs_source(self, name: str) -> str:
        """Defines `inputs` under this name."""
        names = (
            f"{name}.requires_grad_()" if index in self.tracked else name
            for index, name in enumerate(self._names)
        )
        return define(name, [], [*self._input_lines(), f"return [{', '.join(names)}]"])

    def _input_lines(self) -> list[str]:
        """The drawn tensors come first, so that they get the values that `drawn` gave them."""
        lines = []
        for index, source in self.sources.items():
            device = self.device_of(index)
            moved = source if device == "cpu" else f'({source}).to("{device}")'
            lines.append(f"arg{index} = {moved}")
        for index, tensor in enumerate(self.tensors):
            if index not in self.sources:
                lines.append(f"arg{index} = {tensor_literal(tensor, self.device_of(index))}")
        is_random = any("torch.rand" in line or "uniform_" in line for line in lines)
        return [_SEED, *lines] if is_random else lines

    def script(
        self,
        blocks: Sequence[str],
        lines: Sequence[str],
        functions: Iterable[Callable[..., Any]] = (),
    ) -> str:
        """The operator's definitions, the blocks, the source of the functions, and the lines."""
        if any("results_of(" in block for block in blocks):
            functions = [results_of, *functions]
        modules, helpers = source_of(functions)
        body = joined(*blocks, helpers, "\n".join(lines))
        if self.spelled:
            body = apart(body, self.definitions).replace(self.expression, self.spelled)
        imports = "\n".join(f"import {name}" for name in sorted({*modules, "torch"}))
        rest = joined(self.definitions, body)
        if rest.startswith(("def ", "class ", "@")):
            return f"{joined(imports, rest)}\n"
        return f"{imports}\n\n{rest}\n"

    def bare_script(self) -> str:
        """The call alone, for one that crashes."""
        if not self.backward:
            return self.script([], [*self._input_lines(), self.source()])
        blocks = [self.op_source("op"), self.inputs_source("make_inputs")]
        return self.script(blocks, ["backward_pass(op, make_inputs())"], [backward_pass])

    # Putting it in words.

    def name_of(self, index: int) -> str:
        """How a message refers to one of its tensors."""
        if name := self.state.get(index):
            return f"the module's {name}"
        if len(self.operands) == 1:
            return "its input"
        if index < len(_ORDINALS):
            return f"its {_ORDINALS[index]} tensor"
        return f"its tensor {index + 1}"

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


def _form_of(result: Any, parts: list[Any]) -> str:
    if isinstance(result, Tensor):
        return "tensor"
    return "pytree" if list(map(id, parts)) == list(map(id, tree_leaves(result))) else "other"


def _in_brief(argument: Any) -> Any:
    if isinstance(argument, Spelled) and "(" in argument.source:
        return Name(f"<{type(argument.value).__name__}>")
    return argument


def _in_words(tensor: Tensor, where: str) -> str:
    shape = {0: "0-dim", 1: f"{tensor.numel()}-element"}.get(tensor.ndim)
    dtype = "" if tensor.dtype == torch.float32 else f" {str(tensor.dtype).removeprefix('torch.')}"
    return f"<{shape or '×'.join(map(str, tensor.shape))}{dtype} tensor{where}>"
