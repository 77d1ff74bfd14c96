"""The subjects in torch's own test databases: OpInfo, the modules and the optimizers."""

import difflib
import fnmatch
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from bugbook.core.errors import UsageError
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.subjects import Subject, modules, opinfo, optimizers
from bugbook.hunt.subjects.cuda_driver import driver_untouched
from bugbook.hunt.subjects.false_alarms import FALSE_ALARMS


def subjects(names: Sequence[str]) -> list[Subject]:
    """The named subjects, each with all its variants, or else every one."""
    every = {subject.label: subject for subject in _every_subject()}.values()
    known = {name for subject in every for name in (subject.name, subject.label)}
    for name in names:
        if name not in known:
            raise UsageError(f"unknown operator {name!r}.{_hint(name, known)}")
    return [subject for subject in every if not names or {subject.name, subject.label} & set(names)]


def _every_subject() -> Iterator[Subject]:
    try:
        with driver_untouched():
            from torch.testing._internal.common_methods_invocations import op_db
            from torch.testing._internal.common_modules import module_db
            from torch.testing._internal.common_optimizers import optim_db
    except ModuleNotFoundError as error:
        raise UsageError(f"torch's OpInfo needs {error.name}: pip install {error.name}") from error
    for op in op_db:
        yield _subject(op.name, op.variant_test_name, partial(opinfo.calls, op))
    for module in module_db:
        yield _subject(module.name, "", partial(modules.calls, module, training=True))
        if module.train_and_eval_differ:
            yield _subject(module.name, "eval", partial(modules.calls, module, training=False))
    for optimizer in optim_db:
        for variant in optimizers.implementations(optimizer):
            calls = partial(optimizers.calls, optimizer, variant)
            yield _subject(f"optim.{optimizer.name}", variant, calls)


def _subject(name: str, variant: str, calls: Callable[[], Sequence[Call]]) -> Subject:
    excluded = {
        detector: alarm.reason
        for alarm in FALSE_ALARMS
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in alarm.operators)
        for detector in alarm.detectors
    }
    return Subject(name, f"{name}.{variant}" if variant else name, calls, excluded)


def _hint(name: str, known: set[str]) -> str:
    bare = name.removeprefix("torch.").removeprefix("F.")
    close = sorted(other for other in known if f".{other}".endswith(f".{bare}"))
    close = close or difflib.get_close_matches(bare, known, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return f"{guess} Names are like lerp, nn.functional.relu, nn.GroupNorm and optim.Adam."
