"""Execute one notebook with papermill, and send a message as each cell starts.

python -m bugbook.notebook.worker FOLDER PARAMETERS_AS_JSON

It reads FOLDER/in.ipynb, and writes FOLDER/out.ipynb.
"""

import json
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from bugbook.core.locks import locked, machine_lock_path
from bugbook.notebook import notebooks
from bugbook.process import channel


class TimingLock:
    """Lets a cell have the machine to itself, among all the workers on it."""

    def __init__(self) -> None:
        self._held = ExitStack()

    def take(self, *, alone: bool) -> None:
        channel.set_waiting(True)
        self._held.close()
        with locked(machine_lock_path("queue")):  # or the others' cells could overtake for ever
            self._held.enter_context(locked(machine_lock_path("machine"), shared=not alone))
        channel.set_waiting(False)


def main(folder: str, parameters: str) -> None:
    # With no kernel folders, "python3" can only mean this interpreter.
    kernel = AsyncKernelManager(
        kernel_name="python3",
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
        transport="ipc",
        ip=".kernel",  # relative, because a socket's path may be only about 100 bytes long
        connection_file=".kernel.json",
    )
    timing_lock = TimingLock()

    def before_cell(cell: NotebookNode, cell_index: int) -> None:
        timing_lock.take(alone="timing" in cell.metadata.get("tags", ()))
        channel.send("cell")

    timing_lock.take(alone=False)
    try:
        with suppress(papermill.PapermillExecutionError):  # it is in the notebook
            papermill.execute_notebook(
                Path(folder, "in.ipynb"),
                Path(folder, "out.ipynb"),
                json.loads(parameters),
                kernel_name="python3",
                language="python",
                progress_bar=False,
                km=kernel,
                extra_arguments=["--ext=bugbook.notebook.printing"],
                on_cell_execute=before_cell,
                on_cell_executed=lambda cell, **rest: notebooks.shorten(cell),
                record_timing=False,
            )
    except DeadKernelError:
        sys.exit("the kernel died, from a crash or for lack of memory")


if __name__ == "__main__":
    main(*sys.argv[1:])
