"""Keep an import from starting CUDA's driver, which no later fork could use."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock


@contextmanager
def driver_untouched() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(mock.patch("torch.cuda.is_available", return_value=False))
        if "numba" not in sys.modules:  # torch's test helpers would ask it for a GPU
            sys.modules["numba"] = None  # type: ignore[assignment]
            stack.callback(sys.modules.pop, "numba")
        yield
