import torch
from torch import Tensor

from bugbook.bugs.btrifact_empty_info.factor import Factors
from bugbook.bugs.btrifact_empty_info.fix import lu_factor
from tools.benchmark import Benchmark


def _multiplies_back(a: Tensor, ours: Factors, theirs: Factors) -> None:
    """Among a million matrices some have a near tie, where two right answers pivot differently."""
    p, lower, upper = torch.lu_unpack(ours.LU, ours.pivots)
    torch.testing.assert_close(p @ lower @ upper, a, rtol=1e-4, atol=1e-4)
    assert (ours.pivots == theirs.pivots).float().mean() > 0.999
    assert (ours.info == theirs.info).float().mean() > 0.999


CASES = [
    Benchmark(
        f"LU, 64 MiB of {n} x {n} float32",
        target,
        (2**24 // n**2, n, n),
        lu_factor,
        torch.linalg.lu_factor_ex,
        tiny_shape=(2, n, n),
        check=_multiplies_back,
    )
    for n, target in ((4, 3), (8, 2.5), (16, 1.5), (32, 1))
]
