"""A torch.compile that never takes a float's value from AOTAutograd's cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

_CACHES = ("enable_autograd_cache", "enable_remote_autograd_cache")


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str | Callable[..., Any] | None = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    **others: Any,
) -> Any:
    """`torch.compile`, with the same arguments, for code whose Python floats change.

    Its graphs neither read nor write AOTAutograd's cache, so entries that are spoilt already do no
    harm. Each new process traces them again. Inductor's own caches still save generating the code.
    """
    if mode is not None and options is not None:
        raise RuntimeError("give either mode or options, and not both.")
    options = dict(options or {})
    if options.pop("use_aoti", False):
        raise NotImplementedError("use_aoti is not supported, since it needs another backend.")
    if guard_filter := options.pop("guard_filter_fn", None):  # Dynamo's, and not the backend's
        others["options"] = {"guard_filter_fn": guard_filter}
    if backend is None:
        backend = getattr(torch.compiler, "get_default_backend", lambda: "inductor")()
    inner: Any
    if backend == "inductor":
        name = [others["name"]] if "name" in others else []
        inner = torch._TorchCompileInductorWrapper(mode, options, dynamic, *name)
    else:  # which may hand the graph on to Inductor
        inner = torch._TorchCompileWrapper(backend, mode, options, dynamic)
    uncached = _Uncached(inner)
    return torch.compile(model, fullgraph=fullgraph, dynamic=dynamic, backend=uncached, **others)


@dataclass  # equal backends share their graphs, as when each layer is compiled on its own
class _Uncached:
    backend: Any

    def __call__(self, graph: Any, inputs: Any, **_: Any) -> Any:
        from torch._functorch import config

        with config.patch({name: False for name in _CACHES if hasattr(config, name)}):
            if getattr(config, "enable_autograd_cache", False):  # the environment outranks a patch
                raise RuntimeError("unset TORCHINDUCTOR_AUTOGRAD_CACHE, which forces the cache on.")
            return self.backend(graph, inputs)

    def reset(self) -> None:
        self.backend.reset()
