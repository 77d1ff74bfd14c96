"""Ask a child process about a device, so that this one holds neither torch nor a CUDA context."""

import sys
from collections.abc import Mapping

from bugbook.core.errors import UsageError
from bugbook.process.command import run_process
from bugbook.process.limits import Limits

_PROBE = """
import sys
from bugbook.core.errors import UsageError
from bugbook.measure.machine import Machine
try:
    machine = Machine.choose(sys.argv[1])
    machine.largest_input(int(sys.argv[2]))
except UsageError as error:
    sys.exit(str(error))
print(f"{machine.description} (evidence: {machine.evidence}), GPUs: {len(machine.gpus)}")
"""


def describe(device: str, env: Mapping[str, str], max_mib: int = 0) -> str:
    """Describe the device in a line. Raises if it is missing, or has no room for `max_mib`."""
    limits = Limits()
    finished = run_process([sys.executable, "-c", _PROBE, device, str(max_mib)], limits, env=env)
    if failure := finished.failure(limits):
        raise UsageError(failure)
    return finished.stdout.strip().rpartition("\n")[2]
