"""An AdamW that updates 16-bit parameters in float32."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.optim.adamw import adamw

_HALVES = (torch.bfloat16, torch.float16)
_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
_OPTIONS = ("lr", "eps", "weight_decay", "amsgrad", "maximize", "foreach", "fused", "capturable")


class MasterAdamW(torch.optim.AdamW):
    """`torch.optim.AdamW`, with a float32 master copy and float32 moments for a 16-bit parameter.

    Given the same gradients, such a parameter is torch's float32 result, rounded. The copy is
    `state["master"]`, so it is saved and loaded with the state dict. An element that you change
    between steps, as by loading weights or clamping them, replaces its copy. Under
    `torch.compile` the update runs uncompiled.
    """

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            if group["differentiable"]:
                raise NotImplementedError("MasterAdamW cannot differentiate through a step")
            for param in group["params"]:  # one at a time, so that temporaries stay small
                if param.grad is not None:
                    self._update(param, param.grad, group)
        return loss

    # Inductor drops the rounding from the comparison below, which would discard every small step.
    @_disable_dynamo  # torch.compiler.disable, without importing Dynamo until it is called
    def _update(self, param: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        if grad.is_sparse:
            raise RuntimeError("MasterAdamW does not support sparse gradients")
        state = self.state[param]
        dtype = torch.float32 if param.dtype in _HALVES else param.dtype
        if not state:
            on_device = group["fused"] or group["capturable"]
            place = param.device if on_device else "cpu"
            state["step"] = torch.zeros((), dtype=torch.float32, device=place)
            for name in _MOMENTS if group["amsgrad"] else _MOMENTS[:2]:
                state[name] = torch.zeros_like(param, dtype=dtype)

        def like_moments(tensor: Tensor) -> Tensor:  # since the fused CPU kernel ignores strides
            if (tensor.dtype, tensor.stride()) == (dtype, state["exp_avg"].stride()):
                return tensor
            return torch.empty_like(state["exp_avg"], dtype=dtype).copy_(tensor)

        if param.dtype in _HALVES:
            weight = state["master"] = like_moments(state.get("master", param))
            # In place, since a CUDA graph replays the addresses that it captured.
            weight.copy_(weight.where(weight.to(param.dtype) == param, param))
        else:
            weight = like_moments(param)
        wide_grad, scale = like_moments(grad), getattr(self, "grad_scale", None)
        averages, squares, maxima = ([state[name]] if name in state else [] for name in _MOMENTS)
        adamw(
            [weight],
            [wide_grad],
            averages,
            squares,
            maxima,
            [state["step"]],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            has_complex=param.is_complex(),
            grad_scale=scale,
            found_inf=getattr(self, "found_inf", None),
            **{name: group[name] for name in _OPTIONS},
        )
        if weight is not param:
            param.copy_(weight)
        if scale is not None:  # the fused kernel has unscaled it
            grad.copy_(wide_grad)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load ours or torch's, without rounding the state to the parameters' dtype."""
        wide: dict[Tensor, dict[str, Tensor]] = {}

        def set_aside(_: object, given: dict[str, Any]) -> dict[str, Any]:
            keys = (key for group in given["param_groups"] for key in group["params"])
            params = (param for group in self.param_groups for param in group["params"])
            rest = {key: dict(state) for key, state in given["state"].items()}
            for key, param in zip(keys, params, strict=False):  # torch checks the lengths
                if param.dtype in _HALVES and key in rest:
                    names = [name for name in ("master", *_MOMENTS) if name in rest[key]]
                    wide[param] = {name: rest[key].pop(name) for name in names}
            return {**given, "state": rest}

        def put_back(_: object) -> None:
            for param, tensors in wide.items():
                for name, tensor in tensors.items():
                    self.state[param][name] = tensor.to(param.device, torch.float32)

        with (  # as hooks, so that the user's own hooks see the whole state
            self.register_load_state_dict_pre_hook(set_aside),
            self.register_load_state_dict_post_hook(put_back, prepend=True),
        ):
            super().load_state_dict(state_dict)
