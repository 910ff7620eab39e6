"""Work on other threads. All are daemons, so one that hangs on DNS or NFS never holds up exit."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import TypeVar

from .errors import Fault, StoreError

T = TypeVar("T")
R = TypeVar("R")

_is_helper: ContextVar[bool] = ContextVar("is_helper", default=False)


def start_thread(work: Callable[[], object], name: str) -> threading.Thread | None:
    """Start a daemon thread. None if the process has too many threads, or is exiting."""
    thread = threading.Thread(target=work, name=f"kcache-{name}", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def start(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a new thread that the caller may abandon, or at once if none can start."""
    outcome: Future[T] = Future()
    run = _as_helper(partial(_resolve, outcome, work))
    if not start_thread(run, "request"):
        run()
    return outcome


def result_within(seconds: float, outcome: Future[T]) -> T:
    """Wait for a future's result. Raises a `StoreError` for slowness if it takes too long."""
    if not wait([outcome], seconds).done:
        raise StoreError(Fault.SLOW, f"no answer in {seconds:.1f} s")
    return outcome.result()


def is_helper_thread() -> bool:
    """Whether `start` or `parallel_map` runs this code, which then competes for the GIL."""
    return _is_helper.get()


def parallel_map(work: Callable[[T], R], items: Iterable[T], threads: int = 16) -> Iterator[R]:
    """Like `map`, with the calls made side by side and the results in order.

    Items are taken only as fast as results are, so memory stays bounded. The caller's own thread
    does the first item, so a single item needs no other thread.
    """
    jobs: SimpleQueue[tuple[Future[R], T] | None] = SimpleQueue()
    pending: deque[Future[R]] = deque()
    rest, started = iter(items), 0

    def serve() -> None:
        while job := jobs.get():
            if job[0].set_running_or_notify_cancel():
                _resolve(job[0], partial(work, job[1]))

    def fill() -> None:
        nonlocal started
        for item in islice(rest, 4 * threads - len(pending)):
            started += started < threads and bool(start_thread(_as_helper(serve), "request"))
            pending.append(outcome := Future[R]())
            if started:
                jobs.put((outcome, item))
            else:
                _resolve(outcome, partial(work, item))

    try:
        for first in islice(rest, 1):
            fill()
            yield work(first)
        while pending:
            yield pending.popleft().result()
            fill()
    except Exception:  # the caller may go on to remove what the running calls use
        wait([outcome for outcome in pending if not outcome.cancel()])
        raise
    finally:
        for outcome in pending:
            outcome.cancel()
        for _ in range(started):
            jobs.put(None)


def _as_helper(work: Callable[[], None]) -> Callable[[], None]:
    """Bind `work` to a copy of the caller's context variables, marked as a helper's."""
    context = copy_context()
    context.run(_is_helper.set, True)
    return partial(context.run, work)


def _resolve(outcome: Future[T], work: Callable[[], T]) -> None:
    try:
        outcome.set_result(work())
    except Exception as error:
        outcome.set_exception(error)
