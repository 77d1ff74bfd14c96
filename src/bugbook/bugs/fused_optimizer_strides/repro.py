"""Resume into a channels_last weight. Expected: fused=True gives the same update, or raises.

Other strides in the gradient, or gaps in the parameter, do the same, in all four float dtypes.
Proposed: call check_fast_path_restrictions on the CPU, as CUDA does.
"""

import torch


def update_after_resuming(name, **options):
    torch.manual_seed(0)
    start, saved = torch.randn(4, 4, 3, 3), None
    for layout in (torch.contiguous_format, torch.channels_last):
        weight = torch.nn.Parameter(start.clone(memory_format=layout))
        optimizer = getattr(torch.optim, name)([weight], lr=0.1, **options)
        if saved:
            optimizer.load_state_dict(saved)  # the state keeps the old strides
        (weight * torch.randn(4, 4, 3, 3)).sum().backward()
        optimizer.step()
        saved = optimizer.state_dict()
    return weight.detach() - start


wrong = []
for name, options in {"Adam": {}, "AdamW": {}, "SGD": {"momentum": 0.9}, "Adagrad": {}}.items():
    expected = update_after_resuming(name, **options)
    try:
        fused = update_after_resuming(name, fused=True, **options)
    except (RuntimeError, TypeError) as error:
        print(f"{name} refuses: {error}")
        continue
    print(f"{name}: the update is off by {(fused - expected).norm() / expected.norm():.0%}")
    if not torch.allclose(fused, expected, atol=1e-5):
        wrong.append(name)
assert not wrong, f"fused=True gave another update in {wrong}"
