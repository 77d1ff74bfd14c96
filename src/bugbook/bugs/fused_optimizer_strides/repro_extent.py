"""Give operands of a fused step other strides, and count the dtypes whose result changes."""

import json

import torch

DTYPES = ("float64", "float32", "bfloat16", "float16")
OPTIMIZERS = {"Adam": {"amsgrad": True}, "AdamW": {}, "SGD": {"momentum": 0.9}, "Adagrad": {}}
LAYOUTS = {
    "channels_last": lambda t: t.contiguous(memory_format=torch.channels_last),
    "transposed": lambda t: t.mT.contiguous().mT,
    "with gaps": lambda t: torch.cat([t, -t], -1)[..., : t.size(-1)],
    # From a larger tensor, so that the kernel stays inside memory that we own.
    "expanded": lambda t: torch.cat([t[:1], -t])[:1].expand_as(t),
}


def step(name, dtype, operand, arrange):
    def laid_out(role, tensor):
        return arrange(tensor) if operand in (role, "all") else tensor

    torch.manual_seed(0)
    start, first, second = torch.randn(3, 4, 5, 3, 3).to(getattr(torch, dtype))
    weight = torch.nn.Parameter(start)
    optimizer = getattr(torch.optim, name)([weight], lr=0.5, fused=True, **OPTIMIZERS[name])
    weight.grad = first
    optimizer.step()
    state = optimizer.state[weight]
    state.update({key: laid_out("state", value) for key, value in state.items() if value.ndim})
    weight.data = laid_out("parameter", weight.data)
    weight.grad = laid_out("gradient", second)
    optimizer.step()
    return weight.detach()


def strides_matter(name, dtype, operand, arrange):
    expected = step(name, dtype, operand, lambda t: arrange(t).contiguous())
    return not torch.allclose(step(name, dtype, operand, arrange), expected, atol=0.05)


wrong = {
    f"{operand}, {layout}": {
        name: sum(strides_matter(name, dtype, operand, arrange) for dtype in DTYPES)
        for name in OPTIMIZERS
    }
    for operand in ("parameter", "gradient", "state", "all")
    for layout, arrange in LAYOUTS.items()
    if layout != "expanded" or operand == "gradient"  # the others are written to
}
print(json.dumps(wrong))
