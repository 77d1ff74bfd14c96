"""How fast a cost grows with size."""

import math
import statistics
from collections.abc import Sequence

_LAST = 3  # points; at the small sizes a call's fixed cost hides the growth


def exponent(sizes: Sequence[float], costs: Sequence[float]) -> float:
    """The slope on log-log axes: 0 for a constant cost, 1 for a linear one, 2 for a quadratic."""
    pairs = [(size, cost) for size, cost in zip(sizes, costs, strict=True) if size > 0 < cost]
    if len({size for size, _ in pairs}) < 2:
        return 0.0
    logs = ([math.log(value) for value in column] for column in zip(*pairs[-_LAST:], strict=True))
    return statistics.linear_regression(*logs).slope
