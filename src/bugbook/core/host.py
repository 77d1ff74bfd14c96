"""Facts about this computer that need no torch."""

import platform
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
import psutil

MIB = 2**20
CGROUP = Path("/sys/fs/cgroup")
CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")  # version 2, version 1


def free_memory() -> int:
    """Bytes that new work may take. Inside a container the kernel's own figure is the host's."""
    free = psutil.virtual_memory().available
    for name in CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # no such hierarchy, or the limit is "max"
            used = psutil.Process().memory_info().rss
            free = min(free, int((CGROUP / name).read_text()) - used)
    return max(free, 0)


def usable_memory() -> int:
    """The free memory, less a margin so that the kernel kills nothing."""
    return int(0.9 * free_memory())


@cache
def counts_shared_pages() -> bool:
    """Whether /proc tells shared pages from private ones. Under gVisor it does not."""
    code = "print(open('/proc/self/smaps').read())"
    child = subprocess.run([sys.executable, "-ISc", code], capture_output=True, text=True)
    return re.search(r"Shared_Clean: +[1-9]|Shared_Dirty: +[1-9]", child.stdout) is not None


def cache_folder() -> Path:
    return platformdirs.user_cache_path("bugbook").absolute()


def processor_name() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return re.sub(r"\((R|TM)\)", "", found[1])
    return f"{platform.machine()} CPU"
