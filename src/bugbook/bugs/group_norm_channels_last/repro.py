"""Expected: group_norm agrees with float64 in both layouts. Its outputs are of order 1.

Gradients, channels_last_3d, float16 and bfloat16 suffer too. Proposed: Welford's algorithm and
cascade sums in GroupNormKernelImplChannelsLastInternal, as the contiguous kernel has had
since 1.10. Before that, both layouts failed.
"""

import torch
import torch.nn.functional as F

torch.set_num_threads(1)  # more threads make shorter sums, and so another error
torch.manual_seed(0)
noise = torch.randn(2, 16, 128, 128)

for mean in (0, 10, 100, 1000):
    x = mean + noise
    exact = F.group_norm(x.double(), 4)
    plain, last = (
        (F.group_norm(x.contiguous(memory_format=layout), 4).double() - exact).abs().max().item()
        for layout in (torch.contiguous_format, torch.channels_last)
    )
    print(f"mean {mean:4}: off by {plain:.0e} when contiguous, {last:.0e} in channels_last")
assert last < 0.01, f"in channels_last the error is {last:.0e}"
