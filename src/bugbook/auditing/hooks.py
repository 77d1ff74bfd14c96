"""Ways to see a call that TorchScript, torch.compile and torch's fast paths do not notice.

A TorchFunctionMode or a module's hook would turn fast paths off, and so hide bugs.
"""

import functools
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor

Listener = Callable[..., object]

_BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
_PLAIN = (Tensor, torch.nn.Parameter)
_frames: Any = torch._C._dynamo.eval_frame


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep torch.compile from compiling this function's frame, without importing torch._dynamo."""
    if hasattr(_frames, "skip_code"):
        _frames.skip_code(function.__code__)
    else:
        actions = _frames._FrameAction
        strategy = _frames._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
        _frames.set_code_exec_strategy(function.__code__, strategy)
    return function


class _Listeners(NamedTuple):
    calls: list[Listener]
    results: list[Listener]
    errors: list[Listener]


class Hooks(ExitStack):
    """Closing it removes them all."""

    def __init__(self) -> None:
        super().__init__()
        self._library = torch.library.Library("aten", "IMPL")
        self.callback(self._library._destroy)
        self._listeners: dict[Any, _Listeners] = {}  # by operator
        self._thread = threading.local()

    def guarded(self, listener: Listener, on_error: Callable[[Exception], None]) -> Listener:
        """Wrap a listener so that it raises nothing, and is neither watched nor compiled."""
        thread = self._thread

        @uncompiled
        def call(*args: Any, **kwargs: Any) -> None:
            if torch.compiler.is_compiling() or getattr(thread, "listening", False):
                return
            thread.listening, compiler = True, _frames.set_eval_frame(None)
            try:
                listener(*args, **kwargs)
            except Exception as error:
                on_error(error)
            finally:
                thread.listening = False
                _frames.set_eval_frame(compiler)

        return call

    def before_operators(self, operators: Iterable[Any], listener: Listener) -> None:
        for operator in operators:
            self._listeners_of(operator).calls.append(listener)

    def after_operators(self, operators: Iterable[Any], listener: Listener) -> None:
        for operator in operators:
            self._listeners_of(operator).results.append(listener)

    def on_errors(self, operators: Iterable[Any], listener: Listener) -> None:
        for operator in operators:
            self._listeners_of(operator).errors.append(listener)

    def _listeners_of(self, operator: Any) -> _Listeners:
        if operator not in self._listeners:
            listeners = _Listeners([], [], [])

            @uncompiled
            def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
                if listeners.calls and _have_values(args):
                    for listen in listeners.calls:
                        listen(*args, **kwargs)
                try:
                    result = operator.redispatch(keys & _BELOW, *args, **kwargs)
                except Exception as error:
                    for listen in listeners.errors:
                        listen(error, *args, **kwargs)
                    raise
                if _have_values(args):
                    for listen in listeners.results:
                        listen(result, *args, **kwargs)
                return result

            with warnings.catch_warnings():
                warnings.simplefilter("error")  # torch only warns if this replaces its own kernel
                self._library.impl(operator, kernel, "BackendSelect", with_keyset=True)
            self._listeners[operator] = listeners
        return self._listeners[operator]

    def around_function(
        self, owner: Any, name: str, before: Listener | None, after: Listener | None
    ) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        @uncompiled
        def watched(*args: Any, **kwargs: Any) -> Any:
            if before and not torch.compiler.is_compiling():
                before(*args, **kwargs)
            result = original(*args, **kwargs)
            if after and not torch.compiler.is_compiling():
                after(result, *args, **kwargs)
            return result

        setattr(owner, name, watched)
        self.callback(setattr, owner, name, original)

    def after_compilers_function(
        self, owner: Any, name: str, listener: Listener, on_error: Callable[[Exception], None]
    ) -> None:
        """Listen while `is_compiling()` holds, which silences a guarded listener."""
        original = getattr(owner, name)

        @functools.wraps(original)
        @uncompiled
        def watched(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            try:
                listener(result, *args, **kwargs)
            except Exception as error:
                on_error(error)
            return result

        self.callback(setattr, owner, name, vars(owner)[name])
        setattr(owner, name, staticmethod(watched) if isinstance(owner, type) else watched)

    def before_optimizer_step(self, listener: Listener) -> None:
        from torch.optim.optimizer import register_optimizer_step_pre_hook

        @uncompiled
        def hook(optimizer: Any, args: Any, kwargs: Any) -> None:
            if not torch.compiler.is_compiling():
                listener(optimizer)

        self.callback(register_optimizer_step_pre_hook(hook).remove)

    def after_optimizer_step(self, listener: Listener) -> None:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        @uncompiled
        def hook(optimizer: Any, args: Any, kwargs: Any) -> None:
            if not torch.compiler.is_compiling():
                listener(optimizer)

        self.callback(register_optimizer_step_post_hook(hook).remove)


@uncompiled
def _have_values(args: tuple[Any, ...]) -> bool:
    """Whether the tensors are the program's, and not a tracer's or a dry GPU's copies."""
    dry = sys.modules.get("bugbook_dry_values.standin")
    if dry and getattr(dry.thread, "in_cpu_kernel", False):
        return False
    for arg in args:
        if isinstance(arg, Tensor) and (type(arg) not in _PLAIN or arg.is_meta):
            return False
    return True
