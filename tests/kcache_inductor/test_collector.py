import gc

import pytest

from kcache_inductor.collector import _full_collections_put_off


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


def test_thresholds_that_the_program_sets_meanwhile_stay():
    with _full_collections_put_off():
        gc.set_threshold(5000, 20, 30)
        chosen = gc.get_threshold()
    assert gc.get_threshold() == chosen
