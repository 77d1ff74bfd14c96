"""What a bug's watch.py is given, and the start of the watchers in one process."""

import atexit
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType
from typing import Any, TypeVar

import torch

from ..process.checks import ImportHook

VARIABLE = "BUGBOOK_AUDIT"  # JSON: the channel's path, and each watcher's file by its bug's id
OLDEST_TORCH = (2, 4)
_LINES_KEPT = 4096

if torch.__version__ >= OLDEST_TORCH:  # type: ignore[operator]
    from .deferred import Deferred
    from .hits import Hits, Line
    from .hooks import Hooks

    _HOOKS_FILE = Hooks.guarded.__code__.co_filename

Function = TypeVar("Function", bound=Callable[..., object])


class Watch:
    """One bug's view of the program. Its listeners must change nothing, and raise to no one."""

    def __init__(self, bug: str, hooks: "Hooks", hits: "Hits") -> None:
        self._bug, self._hooks, self._hits = bug, hooks, hits
        self._errors: set[str] = set()
        self._forward_lines: dict[int, Line] = {}  # by the number of the call's autograd node
        self._deferred: Deferred | None = None

    def operator(self, *operators: Any) -> Callable[[Function], Function]:
        """Call `listener(result, *args, **kwargs)` after each of these aten overloads."""
        return self._decorator(partial(self._hooks.after_operators, operators))

    def before_operator(self, *operators: Any) -> Callable[[Function], Function]:
        """Call `listener(*args, **kwargs)` first, for overloads that overwrite their input."""
        return self._decorator(partial(self._hooks.before_operators, operators))

    def error_of(self, *operators: Any) -> Callable[[Function], Function]:
        """Call `listener(error, *args, **kwargs)` when one of these aten overloads raises."""
        return self._decorator(partial(self._hooks.on_errors, operators))

    def before(self, owner: Any, name: str) -> Callable[[Function], Function]:
        """Call `listener(*args, **kwargs)` before a function or method written in Python."""
        return self._decorator(lambda f: self._hooks.around_function(owner, name, f, None))

    def after(self, owner: Any, name: str) -> Callable[[Function], Function]:
        """Call `listener(result, *args, **kwargs)` when such a function has returned."""
        return self._decorator(lambda f: self._hooks.around_function(owner, name, None, f))

    def in_compiler(self, owner: Any, name: str) -> Callable[[Function], Function]:
        """Like `after`, for a function or static method that torch.compile calls as it compiles."""

        def decorate(listener: Function) -> Function:
            self._hooks.after_compilers_function(owner, name, listener, self.cannot_watch)
            return listener

        return decorate

    def optimizer_step(self) -> Callable[[Function], Function]:
        """Call `listener(optimizer)` before each step of any optimizer."""
        return self._decorator(self._hooks.before_optimizer_step)

    def after_optimizer_step(self) -> Callable[[Function], Function]:
        """Call `listener(optimizer)` after each step, and so after any closure's backward pass."""
        return self._decorator(self._hooks.after_optimizer_step)

    def imported(self, module: str) -> Callable[[Function], Function]:
        """Call `listener(module)` once the program has imported that module, which may be now."""

        def register(listener: Callable[..., object]) -> None:
            hook = ImportHook(module, listener)
            self._hooks.callback(_remove_import_hook, hook)

        return self._decorator(register)

    def cuda_started(self) -> Callable[[Function], Function]:
        """Call `listener()` once the program uses CUDA, which may be now. It must not use CUDA."""

        def register(listener: Callable[..., object]) -> None:
            waiting = [listener]  # torch's queue has no way to take a call back
            self._hooks.callback(waiting.clear)
            torch.cuda._lazy_call(lambda: waiting and waiting.pop()())

        return self._decorator(register)

    def line(self) -> "Line":
        """Where the program is now. This walks the stack, so test the trigger first."""
        return self._hits.current_line()

    def keep_forward_line(self) -> None:
        """In an operator's listener, keep the line for `forward_line`. This walks the stack."""
        if torch.is_grad_enabled():
            if len(self._forward_lines) >= _LINES_KEPT:
                self._forward_lines = dict(list(self._forward_lines.items())[_LINES_KEPT // 2 :])
            # Autograd made this call's node last, or it made none and the number is another's.
            self._forward_lines.setdefault(torch._C._autograd._get_sequence_nr() - 1, self.line())

    def forward_line(self) -> "Line | None":
        """In a backward operator's listener, the line that was kept for its forward call."""
        node = torch._C._current_autograd_node()
        return self._forward_lines.get(node._sequence_nr()) if node else None

    def instruction(self) -> tuple[CodeType, int]:
        """The code and the offset of the Python call that runs this operator, even in torch.

        Operators that one call of torch's is made of have the same one.
        """
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename != _HOOKS_FILE:
            frame = frame.f_back
        while frame.f_back and frame.f_code.co_filename in (_HOOKS_FILE, torch._ops.__file__):
            frame = frame.f_back
        return frame.f_code, frame.f_lasti

    def suspect(self, confirm: Callable[[], str | None], at: "Line | None" = None) -> None:
        """Say that the trigger holds. `confirm` returns the harm with its size, or None.

        It is called now or not at all: not once this line has a hit, nor while over budget.
        """
        self._hits.suspect(self._bug, at or self.line(), confirm)

    def move_hit(self, old: "Line", new: "Line") -> None:
        """Count the hit at one line toward the hit at another, which has proved to be its cause."""
        self._hits.flush()
        self._hits.send("moved", bug=self._bug, old=old[:2], new=new[:2])

    def if_nonzero(self, count: torch.Tensor, then: Callable[[int, "Line"], object]) -> None:
        """Call `then(count, line)` unless the count is 0, for a trigger that needs values.

        A GPU is not waited for: its count is read during a later call, or when the audit ends.
        """
        if count.is_cpu:
            if number := int(count):
                then(number, self.line())
        elif count.is_cuda:
            if self._deferred is None:
                self._deferred = Deferred()
                finish = self._hooks.guarded(self._deferred.collect, self.cannot_watch)
                self._hooks.callback(finish)
                atexit.register(finish)
            line = self.line()
            self._deferred.add(count, lambda number: then(number, line))
        else:
            self.cannot_watch(f"its watcher cannot read values on {count.device.type}")

    def cannot_watch(self, why: str | Exception) -> None:
        """Tell the user of calls that this watcher could not judge."""
        if isinstance(why, Exception):
            first_line = str(why).partition("\n")[0][:200]
            why = f"its watcher failed with {type(why).__name__}: {first_line}"
        if why not in self._errors and len(self._errors) < 3:
            self._errors.add(why)
            self._hits.send("unwatched", bug=self._bug, why=why)

    def _decorator(
        self, register: Callable[[Callable[..., object]], object]
    ) -> Callable[[Function], Function]:
        def decorate(listener: Function) -> Function:
            register(self._hooks.guarded(listener, self.cannot_watch))
            return listener

        return decorate


def start() -> "Hooks | None":
    """Install the watchers that the environment names. Closing the result removes them."""
    if VARIABLE not in os.environ or torch.__version__ < OLDEST_TORCH:  # type: ignore[operator]
        return None
    settings = json.loads(os.environ[VARIABLE])
    hooks, hits = Hooks(), Hits(settings["channel"], list(settings["watchers"].values()))
    hits.send("began", torch=str(torch.__version__))
    for bug, file in settings["watchers"].items():
        watch = Watch(bug, hooks, hits)
        try:
            _load(bug, file).install(watch)
        except Exception as error:
            watch.cannot_watch(error)
    hooks.callback(hits.flush)
    atexit.register(hits.flush)
    _installed.append(hooks)
    hooks.callback(_installed.remove, hooks)
    return hooks


@contextmanager
def paused() -> Iterator[None]:
    """Remove any watchers for a block, since an operator can have only one audit's kernel."""
    was_watching = bool(_installed)
    if was_watching:
        _installed[0].close()
    try:
        yield
    finally:
        if was_watching:
            start()


_installed: list["Hooks"] = []  # torch drops a library's kernels when it is collected


def _remove_import_hook(hook: object) -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not hook]


def _load(bug: str, file: str) -> Any:
    spec: Any = importlib.util.spec_from_file_location(f"__bugbook_watch_{bug}__", file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
