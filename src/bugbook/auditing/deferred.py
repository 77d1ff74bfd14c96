"""Read counts from a GPU without waiting for it."""

import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Deferred:
    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)  # a forked child cannot use CUDA

    def add(self, count: Tensor, then: Callable[[int], object]) -> None:
        """Start to copy this count, and pass on the earlier ones that have arrived."""
        with torch.cuda.device(count.device):
            if torch.cuda.is_current_stream_capturing():
                return
            copy = count.to("cpu", non_blocking=True)
            self._waiting.append((torch.cuda.current_stream().record_event(), copy, then))
        self.collect(wait=False)

    def collect(self, wait: bool = True) -> None:
        with self._lock:
            while self._waiting and (wait or self._waiting[0][0].query()):
                event, copy, then = self._waiting.popleft()
                if wait:
                    event.synchronize()
                if count := int(copy):
                    then(count)

    def _forget(self) -> None:
        self._waiting: deque[tuple[Any, Tensor, Callable[[int], object]]] = deque()
        self._lock = threading.Lock()
