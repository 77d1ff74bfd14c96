"""One call of an operator on a dry GPU, and how the CPU's results get into its outputs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from . import cpu, standin, tensors
from .standin import EXACT, INEXACT, UNKNOWN
from .tensors import CPU, is_dense, leaves, map_leaves, on_gpu

# These write their first argument without reading it.
_OVERWRITE = re.compile(
    r"(_foreach_)?(copy|fill|zero|normal|uniform|bernoulli|random|exponential)_$"
)
# Every right implementation gives the same bits for these, or does so when no float comes out.
_ALWAYS_EXACT = re.compile(
    r"(fill|zero|cat|where|index|index_select|gather|masked_select|masked_fill|nonzero|flip|roll"
    r"|tri[lu]|eye|repeat_interleave)_?$"
)
_EXACT_UNLESS_FLOAT = re.compile(
    r"(eq|ne|[lg][te]|any|all|isnan|(logical|bitwise)_\w+|add|sub|mul|neg|abs|sum|cumsum|arange"
    r"|bincount|_unique2?|count_nonzero)_?$"
)


class NeedsValues(RuntimeError):
    """Even the shapes of the outputs depend on values that the inputs lack."""


@dataclass(frozen=True)
class _Schema:
    name: str
    parameters: tuple[str, ...]
    updated: tuple[str, ...]  # the arguments that it reads and writes
    overwritten: tuple[str, ...]
    random: bool


@cache
def _schema_of(op: Any) -> _Schema:
    name, arguments = op.overloadpacket.__name__, op._schema.arguments
    written = [a for a in arguments if a.alias_info and a.alias_info.is_write]
    if "batch_norm" in name and "backward" not in name:  # their schemas leave this out
        written += [a for a in arguments if a.name.startswith("running_") and not a.alias_info]
    overwritten = [a.name for a in written if a.is_out or _OVERWRITE.match(name)]
    updated = [a.name for a in written if a.name not in overwritten]
    random = torch.Tag.nondeterministic_seeded in op.tags
    return _Schema(name, tuple(a.name for a in arguments), (*updated,), (*overwritten,), random)


class OperatorCall:
    """Computes one call's outputs on the CPU.

    Make it before the CUDA host code runs, so that it can save the inputs which that overwrites.
    """

    def __init__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._op, self._schema, self._positional = op, _schema_of(op), len(args)
        self._arguments = dict(zip(self._schema.parameters, args, strict=False), **kwargs)
        self._updated, self._overwritten = (
            on_gpu([self._arguments.get(name) for name in names])
            for names in (self._schema.updated, self._schema.overwritten)
        )
        at_risk = self._updated + self._inputs_under_outputs()
        self._held = tensors.content(at_risk)
        self._before: dict[int, Tensor] = {}  # each such input's values, by its id
        self._after: dict[int, Tensor] = {}  # and what each written argument came to hold
        if at_risk and self._held != UNKNOWN:
            with _unobserved():
                self._before = {id(x): tensors.alias(x).clone() for x in at_risk}
        if self._schema.random:
            self._offset = self._generator().get_offset()

    def fill(self, result: Any) -> Any:
        """Put the CPU's values into `result`, which the host code returned without any."""
        targets = self._targets()
        outputs = [x for x in on_gpu(result) if id(x) not in targets]
        written = [*outputs, *targets.values()]
        held = self._content(written)
        dense = filter(is_dense, written)
        if not all(tensors.claim(x, held) for x in dense) or held == UNKNOWN:
            for x in written:
                tensors.claim(x, UNKNOWN)
            return result
        with _unobserved():
            values = self._compute(CPU)
            self._write_back(held)
            single = not isinstance(result, tuple)
            pairs = zip([result] if single else result, [values] if single else values, strict=True)
            filled = [self._filled(*pair, held, main=not i) for i, pair in enumerate(pairs)]
        return filled[0] if single else tuple(filled)

    def replace(self) -> Any:
        """Make the outputs too, where the host code stopped for lack of a library or a value."""
        held = self._content(None)
        with _unobserved():
            values = self._shapes() if held == UNKNOWN or self._is_large() else None
            outputs = [x for x in leaves(values) if isinstance(x, Tensor)]
            if not standin.fits(sum(x.nbytes for x in outputs)):
                held = UNKNOWN
            if held != UNKNOWN:
                values = self._compute(CPU)
                held = self._content([x for x in leaves(values) if isinstance(x, Tensor)])
            elif values is None:
                raise NeedsValues(f"{self._op} needs values, which this dry GPU's tensor lacks")
            if torch.Tag.dynamic_output_shape in self._op.tags or isinstance(values, int | float):
                standin.note_read(held)
            self._write_back(held)
            if self._schema.random and self._generator().get_offset() == self._offset:
                self._generator().set_offset(self._offset + 4)
            originals = {id(self._after[key]): x for key, x in self._targets().items()}

            def moved(value: Any) -> Any:
                if id(value) in originals or not isinstance(value, Tensor):
                    return originals.get(id(value), value)
                return tensors.upload(value, self._device(), held)

            made = map_leaves(moved, values)
        return tuple(made) if len(self._op._schema.returns) > 1 else made

    def _filled(self, output: Any, value: Any, held: int, main: bool) -> Any:
        if isinstance(output, list):
            return [self._filled(*pair, held, main) for pair in zip(output, value, strict=True)]
        if not isinstance(output, Tensor) or id(output) in self._after:
            return output
        if value is None:
            if output.is_cuda:
                tensors.claim(output, UNKNOWN)
        elif not is_dense(output):
            return tensors.upload(value.to(output.dtype), output.device, held)
        elif output.numel() == value.numel():
            tensors.fill(output, value.reshape(output.shape))
        elif self._schema.name == "_transform_bias_rescale_qkv":  # CUDA pads a nested sequence
            padding = (0, 0, 0, output.size(2) - value.size(2))
            tensors.fill(output, torch.nn.functional.pad(value, padding))
        elif main:
            raise standin.unsupported(f"{self._op}, whose result has another shape on the CPU")
        else:  # saved for the backward pass, where the CPU's kernel will expect its own kind
            return tensors.upload(value, output.device, held)
        return output

    def _write_back(self, held: int) -> None:
        for key, x in self._targets().items():
            values = self._after[key]
            if not is_dense(x):
                x.copy_(tensors.upload(values.to(x.dtype), x.device, held))
                continue
            if x.shape != values.shape:
                x.resize_(values.shape)
            if tensors.claim(x, held):
                tensors.fill(x, values)

    def _compute(self, device: torch.device) -> Any:
        """Run the operator on the CPU, or on the meta device for its shapes alone."""

        def twin(x: Any) -> Any:
            if isinstance(x, torch.device | torch.Generator):
                return device if isinstance(x, torch.device) else None
            if not (isinstance(x, Tensor) and x.is_cuda):
                return x
            if device != CPU:
                return torch.empty_like(x, device=device)
            return self._before[id(x)] if id(x) in self._before else tensors.alias(x)

        arguments = {name: map_leaves(twin, value) for name, value in self._arguments.items()}
        for name in self._schema.overwritten:  # not in place, where an input may be
            arguments[name] = map_leaves(_blank, arguments[name])
        generator = self._generator() if self._schema.random else None
        seed = hash((generator.initial_seed(), self._offset)) if generator else None
        try:
            values = cpu.run(self._op, arguments, self._positional, seed, device)
        except BaseException:
            for x in self._targets().values():
                tensors.claim(x, UNKNOWN)
            raise
        for name in (*self._schema.updated, *self._schema.overwritten):
            pairs = zip(leaves(self._arguments.get(name)), leaves(arguments.get(name)), strict=True)
            self._after |= {id(x): copy for x, copy in pairs if x is not None}
        return values

    def _shapes(self) -> Any:
        try:
            return self._compute(torch.device("meta"))
        except RuntimeError:  # they depend on values
            return None

    def _is_large(self) -> bool:
        """Whether the outputs might not fit, which is worth a slow run for their shapes first."""
        inputs = [x for x in self._inputs() if is_dense(x)]
        return not standin.fits(32 * sum(x.nbytes for x in inputs))

    def _inputs(self) -> list[Tensor]:
        written = (*self._schema.updated, *self._schema.overwritten)
        return on_gpu([value for name, value in self._arguments.items() if name not in written])

    def _inputs_under_outputs(self) -> list[Tensor]:
        starts = {x.data_ptr() for x in self._overwritten if is_dense(x)}
        if not starts:
            return []
        return [x for x in self._inputs() if is_dense(x) and x.data_ptr() in starts]

    def _targets(self) -> dict[int, Tensor]:
        return {id(x): x for x in (*self._updated, *self._overwritten)}

    def _content(self, outputs: list[Tensor] | None) -> int:
        """Whether the outputs will be EXACT, INEXACT or UNKNOWN."""
        name, inputs = self._schema.name, self._inputs()
        floats = [x for x in outputs or () if x.is_floating_point() or x.is_complex()]
        if name == "copy_":  # a GPU converts a float that is out of range in its own way
            source, target = self._arguments["src"], self._arguments["self"]
            exact = not isinstance(source, Tensor) or source.dtype == target.dtype
            exact = exact or not source.is_floating_point()
        else:
            exact = bool(
                _ALWAYS_EXACT.match(name) or (_EXACT_UNLESS_FLOAT.match(name) and not floats)
            )
        return max(EXACT if exact else INEXACT, self._held, tensors.content(inputs))

    def _device(self) -> torch.device:
        given = on_gpu(list(self._arguments.values()))
        device = given[0].device if given else self._arguments.get("device")
        index = device.index if device is not None else None
        return torch.device("cuda", torch.cuda.current_device() if index is None else index)

    def _generator(self) -> torch.Generator:
        given = self._arguments.get("generator")
        if given is not None and given.device.type == "cuda":
            return given  # type: ignore[no-any-return]
        return torch.cuda.default_generators[self._device().index]


def _blank(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    return torch.empty_like(x) if is_dense(x) else x.clone()


_HIDDEN_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)


@contextmanager
def _unobserved() -> Iterator[None]:
    """Hide the CPU's work from the program's profiler, autocast and autograd."""
    torch._C._autograd._enable_record_function(False)
    try:
        with torch._C._ExcludeDispatchKeyGuard(_HIDDEN_KEYS), torch._C._AutoDispatchBelowAutograd():
            yield
    finally:
        torch._C._autograd._enable_record_function(True)
