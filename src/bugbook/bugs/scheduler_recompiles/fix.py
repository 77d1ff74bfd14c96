"""A compiled optimizer step that a scheduler cannot make recompile."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

_CPU = torch.device("cpu")
_LERP_PROMOTES = torch.__version__ >= "2.8"  # an older lerp may insist on the weights' own dtype
_CACHES = ("enable_autograd_cache", "enable_remote_autograd_cache")


def compile_step(optimizer: Optimizer, **options: Any) -> Callable[..., Any]:
    """Compile `optimizer.step`, with the learning rates as inputs of the graph.

        step = compile_step(optimizer)  # `options` go to torch.compile
        for batch in batches:
            ...
            step()
            scheduler.step()

    Each group's `lr` and first beta are tensors only while the update runs. Step hooks and a
    closure run outside it, uncompiled. So they see floats, as do schedulers, logs and state dicts,
    and `group["lr"] = 0.1` is as good as ever. Another number that changes may still recompile.

    It takes torch.optim's own optimizers, but for LBFGS and SparseAdam, which torch does not
    compile. On the CPU, Adam with `foreach=True` refuses a tensor `lr`, and says so.
    """
    bare_step = _bare_step(optimizer)
    compiled = torch.compile(lambda: bare_step(optimizer), **options)

    @cache  # always the same tensors, since Dynamo may guard on their identity
    def slot(index: int, name: str, device: torch.device, dtype: torch.dtype) -> Tensor:
        return torch.zeros((), dtype=dtype, device=device)

    def use_tensors(index: int, group: dict[str, Any]) -> None:
        if not isinstance(group["lr"], Tensor):
            group["lr"] = slot(index, "lr", _CPU, torch.float64).fill_(group["lr"])
        first, second = group.get("betas", (None, None))  # no scheduler changes the second
        if isinstance(first, float) and group["params"] and (dtype := _beta_dtype(group["params"])):
            # On the weights' device, because the traced form of lerp refuses a CPU scalar.
            beta = slot(index, "beta", group["params"][0].device, dtype)
            group["betas"] = beta.fill_(first), second

    def update(_: Optimizer, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        vars(optimizer)["_opt_called"] = True  # or a scheduler warns that it was stepped first
        if _starts_a_momentum(optimizer):  # which Dynamo cannot trace for several groups
            bare_step(optimizer)
            return loss
        groups = optimizer.param_groups
        numbers = [{name: g[name] for name in g.keys() & {"lr", "betas"}} for g in groups]
        try:
            for index, group in enumerate(groups):
                use_tensors(index, group)
            with _no_stale_floats():
                compiled()
        finally:
            for group, own in zip(groups, numbers, strict=True):
                group.update(own)
        return loss

    return partial(Optimizer.profile_hook_step(update), optimizer)


def _starts_a_momentum(optimizer: Optimizer) -> bool:
    return isinstance(optimizer, torch.optim.SGD) and any(
        p.grad is not None and optimizer.state.get(p, {}).get("momentum_buffer") is None
        for group in optimizer.param_groups
        if group["momentum"]
        for p in group["params"]
    )


def _beta_dtype(params: list[Tensor]) -> torch.dtype | None:
    """None leaves the beta a float."""
    if _LERP_PROMOTES:
        return torch.float64
    dtypes = {param.dtype for param in params}
    return dtypes.pop() if dtypes in ({torch.float32}, {torch.float64}) else None


def _bare_step(optimizer: Optimizer) -> Any:
    """The optimizer's `step`, without the wrapper that calls the hooks."""
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected an optimizer, not {type(optimizer).__name__}")
    step: Any = type(optimizer).step
    patched = vars(optimizer).get("step")
    if patched and hasattr(patched, "_wrapped_by_lr_sched"):  # harmless, if it wraps nothing else
        patched = inspect.getclosurevars(patched).nonlocals.get("func") is not step
    if patched or not step.__module__.startswith("torch.optim."):
        raise NotImplementedError(
            f"this {type(optimizer).__name__} has a step that is not torch.optim's own, and may "
            "keep or change the rate that it is given. Give each group a tensor lr instead."
        )
    if isinstance(optimizer, (torch.optim.LBFGS, torch.optim.SparseAdam)):
        raise NotImplementedError(f"torch cannot compile the step of {type(optimizer).__name__}.")
    return step.__wrapped__


@contextmanager
def _no_stale_floats() -> Iterator[None]:
    """AOTAutograd's cache can keep the old value of a float that changes, such as a momentum."""
    from torch._functorch import config

    with config.patch({name: False for name in _CACHES if hasattr(config, name)}):
        if getattr(config, "enable_autograd_cache", False):  # the environment outranks a patch
            raise RuntimeError("unset TORCHINDUCTOR_AUTOGRAD_CACHE, which forces the cache on.")
        yield
