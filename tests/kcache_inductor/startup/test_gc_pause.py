import gc

import pytest

from kcache_inductor.startup.gc_pause import _full_collections_put_off


@pytest.fixture(autouse=True)
def usual():
    thresholds = gc.get_threshold()
    yield thresholds
    gc.set_threshold(*thresholds)


def test_the_thresholds_return_after_a_failure(usual):
    with pytest.raises(ImportError), _full_collections_put_off():
        raise ImportError
    assert gc.get_threshold() == usual


def test_the_thresholds_return_after_two_threads_overlap(usual):
    first, second = _full_collections_put_off(), _full_collections_put_off()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold() == usual


@pytest.mark.parametrize("chosen", [(5000,), (5000, 20, 30)])
def test_thresholds_that_the_program_sets_meanwhile_stay(usual, chosen):
    with _full_collections_put_off():
        gc.set_threshold(*chosen)
    after = gc.get_threshold()
    gc.set_threshold(*usual)
    gc.set_threshold(*chosen)
    assert after == gc.get_threshold()
