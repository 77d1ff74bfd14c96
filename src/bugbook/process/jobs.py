"""Run a list of jobs on this machine's threads or on a Dask cluster.

A job does its work in child processes (`supervisor.run_process`), which is why threads are
enough here, and why a job can be stopped at any moment.
"""

import sys
import threading
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from bugbook.core.errors import UsageError
from bugbook.process import stopping

Job = TypeVar("Job")
Result = TypeVar("Result")

CONNECT_SECONDS = 10

# The jobs running in this process: each one's request to stop, and the call that it belongs to.
_running: dict[threading.Event, str] = {}
_stopped_calls: set[str] = set()
_lock = threading.Lock()


def run_jobs(
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    *,
    workers: int,
    scheduler: str | None = None,
) -> Generator[tuple[Job, Result], None, None]:
    """Yield each job with its result, as they finish.

    `workers` jobs run at once here; a cluster runs as many as it has threads. For a cluster,
    `function`, the jobs and the results must be picklable, and no disk is shared. An interrupt, an
    error in a job, or closing the iterator stops every job that is left.
    """
    call = uuid.uuid4().hex
    with _on_cluster(scheduler, call) if scheduler else _on_threads(workers, call) as executor:
        pending: dict[Future[Result], Job] = {
            executor.submit(_run, call, function, job): job for job in jobs
        }
        for future in as_completed(pending):
            yield pending.pop(future), future.result()


def _run(call: str, function: Callable[[Job], Result], job: Job) -> Result:
    request = threading.Event()
    with _lock:
        _running[request] = call
        if call in _stopped_calls:
            request.set()
    try:
        with stopping.stop_on(request):
            return function(job)
    except stopping.Stopped:
        raise CancelledError from None
    finally:
        with _lock:
            del _running[request]


def _stop(call: str) -> None:
    with _lock:
        _stopped_calls.add(call)
        for request, owner in _running.items():
            if owner == call:
                request.set()


@contextmanager
def _on_threads(workers: int, call: str) -> Iterator[Executor]:
    executor = ThreadPoolExecutor(workers)
    try:
        yield executor
    finally:
        _stop(call)
        executor.shutdown(cancel_futures=True)


@contextmanager
def _on_cluster(address: str, call: str) -> Iterator[Executor]:
    with _connect(address) as client:
        from distributed import KilledWorker

        if not client.nthreads():
            print(f"Waiting for a worker to join {address}.", file=sys.stderr)
        try:
            yield client.get_executor(pure=False)
        except KilledWorker as error:
            raise OSError(f"a job took down every worker that tried it: {error}") from error
        except CancelledError as error:
            raise ConnectionError(f"lost the Dask scheduler at {address}.") from error
        finally:
            # Dask forgets a cancelled task but lets its thread run on.
            if client.status == "running":
                with suppress(OSError):
                    client.run(_stop, call, on_error="ignore")


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise UsageError(
            "--scheduler needs Dask. In the checkout, run: pip install '.[cluster]'"
        ) from error
    try:
        connect: Any = Client
        return connect(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:  # the last two are about TLS
        raise UsageError(f"cannot reach a Dask scheduler at {address!r}: {error}") from error
