"""Execute one notebook with papermill, and print a line as each cell starts.

python -m bugbook.batch.worker INPUT OUTPUT PARAMETERS_AS_JSON
"""

import fcntl
import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode


def main(source: str, output: str, parameters: str) -> None:
    # With no kernel folders, "python3" can only mean this interpreter.
    kernel = AsyncKernelManager(
        kernel_name="python3",
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
        transport="ipc",
        ip="kernel",  # relative, because a socket's path may be only about 100 bytes long
        connection_file="kernel.json",
    )
    with Path(tempfile.gettempdir(), f"bugbook-{os.getuid()}.lock").open("a") as machine:

        def before_cell(cell: NotebookNode, cell_index: int) -> None:
            # A cell tagged "timing" waits until every other notebook is idle, and keeps them so.
            alone = "timing" in cell.metadata.get("tags", ())
            fcntl.flock(machine, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            print(flush=True)

        fcntl.flock(machine, fcntl.LOCK_SH)
        try:
            with suppress(papermill.PapermillExecutionError):  # it is in the notebook
                papermill.execute_notebook(
                    source,
                    output,
                    json.loads(parameters),
                    kernel_name="python3",
                    language="python",
                    progress_bar=False,
                    km=kernel,
                    on_cell_execute=before_cell,
                    record_timing=False,
                )
        except DeadKernelError:
            sys.exit("the kernel died, from a crash or for lack of memory")


if __name__ == "__main__":
    main(*sys.argv[1:])
