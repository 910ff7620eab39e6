"""Retries for what Inductor adds to Triton's builds: compile workers, and timings of its own."""

import threading
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from kcache_remote import Call, Hook, retrying
from kcache_triton.api import time_kernel

_BENCHMARKING = "torch._inductor.runtime.benchmarking"

retries = Hook(
    "inductor.retries",
    "retries the jobs of a killed compile worker, and timings",
    encloses=["inductor.quiet"],
)
retries.wraps(f"{_BENCHMARKING}:TritonBenchmarker.benchmark_gpu")(time_kernel)
retries.wraps(f"{_BENCHMARKING}:InductorBenchmarker.benchmark_gpu")(time_kernel)


@retries.wraps("torch._inductor.compile_worker.subproc_pool:SubprocPool.submit", "job_fn")
def _submit(call: Call) -> Any:
    """Submit a job, and for a Triton build return a future that retries it if a worker is killed.

    One killed worker fails every job in the pool. The next job starts a new pool.
    """
    first: Future[Any] = call.proceed()
    if getattr(call["job_fn"], "__name__", "") != "_worker_compile_triton":
        return first
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()
    submitted = [first]

    def attempt() -> Any:
        return (submitted.pop() if submitted else call.proceed()).result()

    def settle() -> None:
        """Retry the job, and give `outcome` the last attempt's result or error."""
        try:
            outcome.set_result(retrying(call.cache, "finish a compile worker's job", attempt))
        except BaseException as error:
            outcome.set_exception(error)

    def when_done(job: Future[Any]) -> None:
        """Pass the first attempt's result on, or retry on a new thread if the pool broke."""
        if isinstance(job.exception(), BrokenExecutor):  # this thread holds the pool's lock
            threading.Thread(target=settle, name="kcache-retry", daemon=True).start()
        elif error := job.exception():
            outcome.set_exception(error)
        else:
            outcome.set_result(job.result())

    first.add_done_callback(when_done)
    return outcome
