"""Find a resumed run that steps at the rate which a scheduler's constructor left."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from torch.optim import lr_scheduler

if TYPE_CHECKING:
    from bugbook.auditing.hits import Line
    from bugbook.auditing.watch import Watch

_MATTERS = 0.01  # of the rate


@dataclass
class _Start:
    """An optimizer, from the building of its first scheduler to its next step."""

    groups: list[dict[str, Any]]  # which `optimizer.load_state_dict` replaces with new ones
    found: list[float]  # the rates before any constructor
    was_loaded: bool
    left: list[float] = field(default_factory=list)  # the rates after the last constructor
    saved: dict[int, list[float]] = field(default_factory=dict)  # by the loaded scheduler's id
    line: Line | None = None  # of that load


def install(watch: Watch) -> None:
    starts: WeakKeyDictionary[Any, _Start] = WeakKeyDictionary()

    @watch.before(lr_scheduler.LRScheduler, "__init__")
    def building(scheduler: Any, optimizer: Any = None, *args: object, **kwargs: object) -> None:
        groups = getattr(optimizer, "param_groups", None)
        if groups and not (optimizer in starts and starts[optimizer].groups[0] is groups[0]):
            starts[optimizer] = _Start(list(groups), _rates(groups), "initial_lr" in groups[0])

    def built(result: None, scheduler: Any, *args: object, **kwargs: object) -> None:
        if start := starts.get(scheduler.optimizer):
            start.left = _rates(start.groups)

    def loaded(result: None, scheduler: Any, *args: object, **kwargs: object) -> None:
        if (start := starts.get(scheduler.optimizer)) and hasattr(scheduler, "_last_lr"):
            for phase in getattr(scheduler, "_schedulers", ()):  # whose own rates may be stale
                start.saved.pop(id(phase), None)
            start.saved[id(scheduler)] = [float(rate) for rate in scheduler._last_lr]
            start.line = watch.line()

    for kind in (lr_scheduler.LRScheduler, lr_scheduler.SequentialLR):
        watch.after(kind, "__init__")(built)
    for name in lr_scheduler.__all__:
        if "load_state_dict" in vars(kind := getattr(lr_scheduler, name)):
            watch.after(kind, "load_state_dict")(loaded)

    @watch.optimizer_step()
    def step(optimizer: Any) -> None:
        start = starts.pop(optimizer, None) if starts else None
        reloaded = start and start.groups[0] is not optimizer.param_groups[0]
        if start and start.saved and not reloaded:
            watch.suspect(lambda: _harm(start), at=start.line)


def _harm(start: _Start) -> str | None:
    rates = _rates(start.groups)
    # The program has chosen a rate of its own, or the constructors kept the loaded one.
    if rates != start.left or (start.was_loaded and rates == start.found):
        return None
    for index, rate in enumerate(rates):
        saved = [each[index] for each in start.saved.values() if index < len(each)]
        if saved and all(abs(rate - right) > _MATTERS * abs(right) for right in saved):
            why = (
                "was loaded before the scheduler was built"
                if start.was_loaded
                else "was not loaded"
            )
            return (
                f"the next step used a learning rate of {rate:.3g} in group {index}, where the "
                f"scheduler had saved {saved[-1]:.3g}. The optimizer's state {why}"
            )
    return None


def _rates(groups: list[dict[str, Any]]) -> list[float]:
    return [float(group["lr"]) for group in groups]
