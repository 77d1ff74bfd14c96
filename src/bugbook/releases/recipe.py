"""Choose the Python and the other packages to install with a release of torch."""

from collections.abc import Iterable

from bugbook.releases.versions import order

Python = tuple[int, int]

OLDEST_PYTHON = (3, 7)  # the oldest that process/child.py runs on
# PyPI is asked about these. Between them they have a wheel of every release since 1.0.0.
WHEEL_PYTHONS = ((3, 7), (3, 9), (3, 10), (3, 11), (3, 13), (3, 15))


def rank_pythons(release: str, offered: Iterable[Python]) -> list[Python]:
    """Sort Pythons by nearness to one of the release's own time, on which all of it works."""
    version = order(release).release
    best = 7 if version < (1, 11) else 10 if version < (2, 1) else 11
    usable = {python for python in offered if python >= OLDEST_PYTHON}
    return sorted(usable, key=lambda python: (abs(python[1] - best), python))


def companions(release: str) -> list[str]:
    """Requirements that a release needs and does not state, in a form that conda and uv read."""
    version = order(release).release
    if version < (2, 3):  # built against NumPy 1, and they import what setuptools later dropped
        return ["numpy<2", "setuptools<70"]
    return ["numpy", "setuptools"]


def dotted(python: Python) -> str:
    return f"{python[0]}.{python[1]}"
