"""Find a compiled step that has a graph for each of several learning rates."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_MATTERS = 4  # graphs. Dynamo needs two to learn that a float changes, and gives up at eight.
_GUARD = re.compile(r"param_groups\[\d+\]\['lr'\](?:\)|\.item\(\))* == ([\d.e+-]+)")
_EXPLAIN = "get_and_maybe_log_recompilation_reason"


def install(watch: Watch) -> None:
    def recompiling(reasons: list[str], *args: Any, **kwargs: Any) -> None:
        # Each reason is the guard that one of the function's graphs has just failed.
        guards = (_GUARD.search(re.split("[#\n]", reason)[0]) for reason in reasons)
        rates = {float(guard[1]) for guard in guards if guard}
        if len(rates) >= _MATTERS:
            watch.suspect(
                lambda: (
                    f"the step had been compiled for {len(rates)} learning rates from "
                    f"{min(rates):.4g} to {max(rates):.4g}, and no graph fitted the next"
                )
            )

    @watch.imported("torch._dynamo.convert_frame")
    def dynamo(module: Any) -> None:
        name = _EXPLAIN if hasattr(module, _EXPLAIN) else f"{_EXPLAIN}s"
        watch.in_compiler(module, name)(recompiling)
