"""A torch.compile that never takes a float's value from AOTAutograd's cache."""

from collections.abc import Callable
from typing import Any

import torch
import torch._functorch.config
from torch.fx import GraphModule


def compile(
    model: Callable[..., Any] | None = None,
    *,
    backend: str | Callable[..., Any] = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    dynamic: bool | None = None,
    **others: Any,
) -> Any:
    """`torch.compile`, with the same arguments, for code whose Python floats change.

    A graph with such a float neither reads nor writes AOTAutograd's cache, so entries that are
    spoilt already do no harm. Other graphs use that cache, and all use Inductor's own caches. A
    float that needed no recompilation still needs none. Other backends are passed on as they are.
    """
    if backend == "inductor":
        if mode is not None and options is not None:
            raise RuntimeError("give either mode or options, and not both.")
        backend, mode, options = _Inductor(mode, options, dynamic), None, None
    settings: Any = {"backend": backend, "mode": mode, "options": options, "dynamic": dynamic}
    return torch.compile(model, **settings, **others)


def has_symbolic_float(graph: GraphModule) -> bool:
    return any(isinstance(n.meta.get("example_value"), torch.SymFloat) for n in graph.graph.nodes)


class _Inductor(torch._TorchCompileInductorWrapper):
    __name__ = "inductor"

    def __call__(self, model_: GraphModule, inputs_: Any, **_: Any) -> Any:
        if not has_symbolic_float(model_):
            return super().__call__(model_, inputs_)
        config = torch._functorch.config
        with config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
            if config.enable_autograd_cache:  # the environment outranks a patch
                raise RuntimeError("unset TORCHINDUCTOR_AUTOGRAD_CACHE, which forces the cache on.")
            return super().__call__(model_, inputs_)
