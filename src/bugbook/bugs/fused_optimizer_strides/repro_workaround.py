"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import copy

import torch


# --- The workaround
def unfuse(optimizer):  # call it after each load_state_dict, which brings fused=True back
    for group in optimizer.param_groups:
        if group.get("fused"):
            group["fused"] = False


# --- The repro, with it, and as a near miss a resume into the same layout
def resumed(name, layout, was_fused, **options):
    torch.manual_seed(0)
    start, saved = torch.randn(4, 4, 3, 3), None
    for memory_format, fused in ((torch.contiguous_format, was_fused), (layout, None)):
        weight = torch.nn.Parameter(start.clone(memory_format=memory_format))
        optimizer = getattr(torch.optim, name)([weight], lr=0.1, fused=fused, **options)
        if saved:
            optimizer.load_state_dict(saved)
            unfuse(optimizer)
        (weight * torch.randn(4, 4, 3, 3)).sum().backward()
        optimizer.step()
        saved = copy.deepcopy(optimizer.state_dict())
    return weight.detach()


for name, options in {"Adam": {}, "AdamW": {}, "SGD": {"momentum": 0.9}, "Adagrad": {}}.items():
    for layout in (torch.channels_last, torch.contiguous_format):
        got, expected = (resumed(name, layout, fused, **options) for fused in (True, None))
        assert torch.allclose(got, expected, atol=1e-5), f"fused=True gave another update in {name}"
