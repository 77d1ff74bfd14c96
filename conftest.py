"""Make nbval strict about the right things. docs/adding-a-bug.md explains the rules."""

import queue
import time

import nbformat
import pytest
from nbval.kernel import RunningKernel


def pytest_collectstart(collector):
    if collector.path.suffix == ".ipynb":
        # Markdown outputs describe this machine. Their cells assert what must hold on every one.
        collector.skip_compare += ("text/markdown",)


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    # In exclusive mode a notebook could not have the GPU once a test had used it in this process.
    items.sort(key=lambda item: item.path.suffix != ".ipynb")
    for item in items:
        if item.path.suffix == ".ipynb":
            item.add_marker("notebook")
    for path in {item.path for item in items if item.path.suffix == ".ipynb"}:
        cells = nbformat.read(path, as_version=4).cells
        if any(cell.cell_type == "code" and cell.execution_count is None for cell in cells):
            raise pytest.UsageError(
                f"{path.name} has an unexecuted cell, which nbval would not check. "
                "Run `make refresh`."
            )


def _get_message_while_alive(kernel, stream, timeout=None, _get=RunningKernel.get_message):
    """nbval alone would wait out its whole timeout for a kernel that has died."""
    deadline = time.monotonic() + (timeout or float("inf"))
    while True:
        try:
            return _get(kernel, stream, timeout=1)
        except queue.Empty:
            if not kernel.is_alive():
                raise RuntimeError("the notebook's kernel died") from None
            if time.monotonic() > deadline:
                raise


RunningKernel.get_message = _get_message_while_alive
