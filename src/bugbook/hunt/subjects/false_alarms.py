"""What a sweep of OpInfo leaves out, and why. `check` leaves out nothing."""

from typing import NamedTuple


class FalseAlarm(NamedTuple):
    detector: str
    operators: tuple[str, ...]  # OpInfo names, with shell wildcards
    reason: str


FALSE_ALARMS = (
    FalseAlarm(
        "unwritten-output",
        ("empty*", "new_empty*", "resize_", "resize_as_"),
        "it returns uninitialised memory by design",
    ),
    FalseAlarm("wrong-device", ("to",), "its job is to return a tensor on another device"),
    FalseAlarm(
        "wrong-device",
        ("as_strided_scatter",),
        "it copies into a clone of its first argument, and a copy may cross devices",
    ),
)

# A sample with one of these set to True has waived the operator's checks of its input.
WAIVERS = ("unsafe",)
