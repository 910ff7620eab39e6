import functools
import multiprocessing
import threading

import pytest

from kcache_remote import HeadStart


def slow_digest():
    """Memoized, and a list of the threads that computed it."""
    callers = []

    @functools.cache
    def digest():
        threading.Event().wait(0.2)
        callers.append(threading.current_thread().name)
        return "digest"

    return digest, callers


def test_the_work_is_done_once_and_off_the_caller_s_thread():
    (digest, callers), ahead = slow_digest(), HeadStart()
    ahead.start(digest)
    ahead.start(digest)
    ahead.wait()
    assert (digest(), callers) == ("digest", ["kcache-hash"])


def test_a_forked_child_inherits_the_result():
    digest, callers = slow_digest()
    HeadStart().start(digest)
    child = multiprocessing.get_context("fork").Process(target=callers.pop)
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.filterwarnings("error")
def test_a_failure_is_left_for_the_real_caller():
    ahead, digest = HeadStart(), functools.cache(lambda: 1 // 0)
    ahead.start(digest)
    ahead.wait()
    with pytest.raises(ZeroDivisionError):
        digest()
