"""A process's one background worker, and the steps that run when the process exits."""

import logging
import multiprocessing.util
import threading
from collections.abc import Callable
from enum import Enum, auto

from .clock import Clock
from .redact import scrub
from .threads import start_thread

Task = Callable[[], object]


class ExitStep(Enum):
    """What a process does as it exits, in this order. Each step bounds its own time."""

    REPORT_USE = auto()
    """First, since it is one small request and gc goes by it."""
    FLUSH_UPLOADS = auto()
    RELEASE_LEASES = auto()
    """After the uploads, which the hosts that wait on a lease will look for."""
    SEND_COUNTS = auto()
    """After the steps that make events, so that the counts include those."""
    LOG_SUMMARY = auto()


class Background:
    """Runs small tasks one at a time on one thread, each when it is due.

    Uploads and lease heartbeats have threads of their own, since they must not wait in line.
    It does not survive a fork, so keep it in a `PerProcess`.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        self._due: dict[Task, float] = {}
        self._exit_steps: dict[ExitStep, Task] = {}
        # Started now, since Python 3.12 starts no thread during exit.
        self._thread = start_thread(self._run_forever, "background")
        # Unlike atexit, this also runs in multiprocessing's children, and after a compiler has
        # stopped its workers, whose unsent entries are in the outbox.
        multiprocessing.util.Finalize(None, self._exit, exitpriority=0)

    def schedule(self, task: Task, seconds: float, *, postpone: bool = False) -> None:
        """Run `task` once, after `seconds`.

        A task that is already scheduled keeps its time, unless `postpone` is set.
        """
        with self._changed:
            is_new = task not in self._due
            if is_new or postpone:
                self._due[task] = self._clock.monotonic() + seconds
            if is_new:
                self._changed.notify()

    def run_within(self, task: Task, seconds: float) -> None:
        """Run `task` as soon as the thread is free, and wait at most `seconds` for its end."""
        done = threading.Event()
        self.schedule(lambda: task(), 0)  # a new object, in case the task is scheduled for later
        self.schedule(done.set, 0)
        if self._thread:
            done.wait(seconds)

    def at_exit(self, step: ExitStep, action: Task) -> None:
        """Have the exiting thread call `action` when this step's turn comes."""
        self._exit_steps[step] = action

    def _exit(self) -> None:
        for step in ExitStep:
            if action := self._exit_steps.get(step):
                _run(action)

    def _run_forever(self) -> None:
        while True:
            _run(self._next_task())

    def _next_task(self) -> Task:
        """Wait until a task is due, and take it off the schedule."""
        with self._changed:
            while True:
                task = min(self._due, key=self._due.__getitem__, default=None)
                if task and self._due[task] <= self._clock.monotonic():
                    del self._due[task]
                    return task
                self._changed.wait(task and self._due[task] - self._clock.monotonic())


def _run(task: Task) -> None:
    """Run a task, and only log its error, so that the other tasks still run."""
    try:
        task()
    except Exception as error:
        logging.getLogger("kcache").debug("a background task failed: %s", scrub(repr(error)))
