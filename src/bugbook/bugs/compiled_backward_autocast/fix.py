"""A backend for torch.compile that keeps the caller's autocast out of the backward pass."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)  # equal backends share their graphs, as when each layer is compiled alone
class AmpBackend:
    """For `torch.compile(model, backend=AmpBackend())`, with `backward()` outside autocast.

    Each backward operator keeps the dtype of its forward one, as it does without compiling.
    """

    backend: str | Callable[..., Any] = "inductor"

    def __call__(self, graph: Any, inputs: Any, mode: Any = None, options: Any = None) -> Any:
        from torch._functorch import config

        compiler: Any
        if self.backend == "inductor":
            compiler = torch._TorchCompileInductorWrapper(mode, options, None)
        else:
            compiler = torch._TorchCompileWrapper(self.backend, mode, options, None)
        if not hasattr(config, "backward_pass_autocast"):  # before torch 2.9
            return _with_autocast_inside(compiler, graph, inputs)
        with config.patch(backward_pass_autocast="off"):
            return compiler(graph, inputs)

    def reset(self) -> None:
        """Free the CUDA graphs for `torch.compiler.reset()`, as Inductor's own backend does."""
        trees = sys.modules.get("torch._inductor.cudagraph_trees")
        if trees and torch.cuda.is_initialized():
            trees.reset_cudagraph_trees()


def _with_autocast_inside(compiler: Any, graph: Any, inputs: Any) -> Any:
    """Move the caller's autocast into the forward graph, so that it ends where that does."""
    from torch.amp.autocast_mode import _enter_autocast, _exit_autocast

    devices = {"cpu", "cuda", *(x.device.type for x in inputs if isinstance(x, torch.Tensor))}
    available = filter(torch.amp.is_autocast_available, sorted(devices))
    casting = list(filter(torch.is_autocast_enabled, available))
    if not casting:
        return compiler(graph, inputs)
    for device in casting:
        nodes = [node for node in graph.graph.nodes if node.op != "placeholder"]
        settings = device, torch.get_autocast_dtype(device), True, torch.is_autocast_cache_enabled()
        with graph.graph.inserting_before(nodes[0]):
            block = graph.graph.call_function(_enter_autocast, settings)
        with graph.graph.inserting_before(nodes[-1]):
            graph.graph.call_function(_exit_autocast, (block,))
    graph.recompile()
    with torch._C._DisableAutocast():
        compiled = compiler(graph, inputs)

    def run(*args: Any) -> Any:
        with torch._C._DisableAutocast():  # the graph has its casts already
            return compiled(*args)

    return run
