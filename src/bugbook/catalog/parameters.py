"""The parameters that every notebook takes. papermill validates none, so this module does."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields

from bugbook.core.errors import UsageError, unknown


@dataclass(frozen=True)
class Parameters:
    device: str = "auto"
    max_mib: int = 0  # the largest input to measure; 0 chooses from the free memory
    repeats: int = 7  # timings per point


def parse(given: Mapping[str, object]) -> Parameters:
    """Accept values as a shell or papermill delivers them: `"64"`, `64`, `1e3`, `"CUDA"`."""
    check_names(given)
    defaults = Parameters()
    return Parameters(
        device=_device(given.get("device", defaults.device)),
        max_mib=_whole_number("max_mib", given.get("max_mib", defaults.max_mib), 0, 2**20),
        repeats=_whole_number("repeats", given.get("repeats", defaults.repeats), 3, 1000),
    )


def check_names(names: Iterable[str]) -> None:
    known = [parameter.name for parameter in fields(Parameters)]
    for name in names:
        if name not in known:
            raise unknown("parameter", name, known)


def check_device_exists(device: str, gpu_count: int) -> None:
    if device.startswith("cuda") and int(device.partition(":")[2] or 0) >= gpu_count:
        seen = {0: "no GPU", 1: "one GPU, cuda:0"}.get(gpu_count, f"{gpu_count} GPUs")
        raise UsageError(f"device {device} is not there: torch sees {seen}. Use auto or cpu.")


def _device(value: object) -> str:
    name = str(value).strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]{0,2}))?", name):
        raise UsageError(f"device must be auto, cpu, cuda or cuda:N, not {value!r}.")
    return name


def _whole_number(name: str, value: object, lowest: int, highest: int) -> int:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not (number.is_integer() and lowest <= number <= highest):
        raise UsageError(
            f"{name} must be a whole number from {lowest} to {highest}, not {value!r}."
        )
    return int(number)
