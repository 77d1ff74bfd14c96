"""Strict nbval, for `pytest -p bugbook.pytest_plugin`. docs/workbooks.md explains its rules."""

import os
import queue
import time
from collections.abc import Generator
from typing import Any
from unittest import mock

import pytest
from nbval.kernel import RunningKernel
from nbval.plugin import NbCellError

from bugbook.catalog import discovery
from bugbook.core.errors import Unsupported, UsageError
from bugbook.notebook import notebooks
from bugbook.notebook.migration import migrate

_get_message = RunningKernel.get_message


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "notebook: a notebook's cell, run by nbval")
    config.option.nbval = not config.option.nbval_lax
    config.option.nbval_current_env = not config.option.nbval_kernel_name
    RunningKernel.get_message = _get_message_while_alive


def pytest_collectstart(collector: Any) -> None:
    if hasattr(collector, "skip_compare"):
        # Markdown outputs describe this machine. Their cells assert what must hold on every one.
        collector.skip_compare += ("text/markdown",)


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # In exclusive mode a notebook could not have the GPU once a test had used it in this process.
    items.sort(key=lambda item: item.path.suffix != ".ipynb")
    cells = [item for item in items if item.path.suffix == ".ipynb"]
    for item in cells:
        item.add_marker("notebook")
    for path, loaded in {item.path: item.parent.nb for item in cells}.items():  # type: ignore[union-attr]
        try:
            code = notebooks.code_cells(notebooks.read(path))
        except UsageError as error:
            raise pytest.UsageError(str(error)) from error
        migrate(loaded)  # nbval's own copy, whose cells it will run
        if any(cell.execution_count is None for cell in code):
            raise pytest.UsageError(
                f"{path.name} has an unexecuted cell, which nbval would not check. "
                "Run the whole notebook, and save it."
            )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    """A notebook's kernel starts here, and must find its workbook's helper modules."""
    workbook = discovery.around(item.path) if item.path.suffix == ".ipynb" else None
    if not workbook or workbook.built_in:
        return (yield)
    path = os.pathsep.join(filter(None, (os.getenv("PYTHONPATH"), str(workbook.folder))))
    with mock.patch.dict(os.environ, PYTHONPATH=path):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Skip a test, or the rest of a notebook, that needs what this system lacks."""
    try:
        return (yield)
    except Unsupported as error:
        pytest.skip(str(error))
    except NbCellError as error:
        name, _, why = str(error.inner_traceback).strip().partition(": ")
        if name != Unsupported.__name__ or not item.parent:
            raise
        item.parent.add_marker(pytest.mark.skip(why))
        pytest.skip(why)


def _get_message_while_alive(kernel: Any, stream: str, timeout: float | None = None) -> Any:
    """nbval alone would wait out its whole timeout for a kernel that has died."""
    deadline = time.monotonic() + (timeout or float("inf"))
    while True:
        try:
            return _get_message(kernel, stream, timeout=1)
        except queue.Empty:
            if not kernel.is_alive():
                raise RuntimeError("the notebook's kernel died") from None
            if time.monotonic() > deadline:
                raise
