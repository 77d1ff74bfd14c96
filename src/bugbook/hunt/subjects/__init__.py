"""The operators that detectors are tried on: torch's own, from OpInfo, or a user's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from bugbook.hunt.cases.calls import Call


@dataclass(frozen=True)
class Subject:
    """An operator, module or optimizer, with the example calls that detectors start from."""

    name: str
    label: str  # the name, with its variant
    calls: Callable[[], Sequence[Call]]
    excluded: Mapping[str, str] = field(default_factory=dict)  # each detector, with the reason
    movable: bool | None = None  # for a user's: whether its calls hold all the tensors it is given
