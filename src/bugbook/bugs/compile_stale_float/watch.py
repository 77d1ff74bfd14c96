"""Find code taken from AOTAutograd's cache that was compiled for another value of a float."""

from __future__ import annotations

import math
import re
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_same = partial(math.isclose, rel_tol=1e-6)  # but for float32's rounding


def install(watch: Watch) -> None:
    # For each miss, the list of guards and its length then. Tracing goes on to add to it.
    misses: dict[object, list[tuple[list[Any], int]]] = {}

    def looked_up(found: Any, key: str, *args: Any, **kwargs: Any) -> None:
        context = torch._guards.TracingContext.try_get()
        shapes = context and context.fake_mode and context.fake_mode.shape_env
        if not shapes or not (floats := _floats(shapes)):
            return
        compiled = misses.setdefault((key, *floats), [])
        if found is None:
            compiled.append((shapes.guards, len(shapes.guards)))
        elif not compiled:
            watch.cannot_watch("code cached by another process: use a new TORCHINDUCTOR_CACHE_DIR")
        else:  # one key may have several entries, and any of them may be this one
            constants = _constants(found[0] if isinstance(found, tuple) else found)
            stale = [_stale(*miss, floats, constants) for miss in compiled]
            if all(stale):
                watch.suspect(lambda: stale[0])

    @watch.imported("torch._functorch._aot_autograd.autograd_cache")
    def cache(module: Any) -> None:
        if hasattr(module.AOTAutogradCache, "_lookup"):
            watch.in_compiler(module.AOTAutogradCache, "_lookup")(looked_up)


def _floats(shapes: Any) -> dict[Any, Any]:
    """The symbols of the floats that may change, with their values in this call."""
    values = shapes.backed_var_to_val if hasattr(shapes, "backed_var_to_val") else shapes.var_to_val
    return {symbol: value for symbol, value in values.items() if symbol.name.startswith("zf")}


def _constants(entry: Any) -> set[float]:
    """The floats that are written in the cached graph."""
    code = re.sub("#.*", "", entry.aot_forward_graph_str or "")
    return set(map(float, re.findall(r"(?<=[ (])-?\d+(?=[.e])(?:\.\d+)?(?:e[+-]\d+)?", code)))


def _stale(guards: list[Any], traced: int, floats: Any, constants: set[float]) -> str | None:
    for index, equation in enumerate(guard.expr for guard in guards):
        if equation.is_Equality and equation.rhs.is_Number and equation.free_symbols <= set(floats):
            kept, asked = float(equation.rhs), float(equation.lhs.xreplace(floats))
            # A guard from before the tracing may be about Python code outside the graph.
            is_used = index >= traced or any(_same(kept, constant) for constant in constants)
            if is_used and not _same(kept, asked):
                return f"the compiled code uses {kept:.7g} where this call asks for {asked:.7g}"
    return None
