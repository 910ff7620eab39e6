"""From a stored best config back to the config that it means."""

from types import SimpleNamespace

import pytest

from kcache_inductor.tuning.find_winner import _config_of


def config(maxnreg=None, **kwargs):
    return SimpleNamespace(kwargs=kwargs, num_warps=4, num_stages=1, maxnreg=maxnreg)


@pytest.mark.parametrize(
    ("best", "configs", "expected"),
    [
        ({"B": 64}, [config(B=32), config(B=64)], config(B=64)),
        ({"B": 128}, [config(B=32), config(B=64)], config(B=128)),
        ({"R": 8}, [config(XBLOCK=1, R=4), config(XBLOCK=1, R=8)], config(XBLOCK=1, R=8)),
        ({"B": 64, "S": 4}, [config(B=64), config(B=64, S=4)], config(B=64, S=4)),
        ({"B": 64}, [config(B=64, S=4), config(B=64)], config(B=64)),
        ({"T": [3, 4]}, [config(32, T=(1, 2)), config(128, T=(3, 4))], config(128, T=(3, 4))),
    ],
)
def test_the_winner_is_found_or_derived(best, configs, expected):
    found = _config_of(best | {"num_warps": 4, "num_stages": 1}, configs)
    assert (found.kwargs, found.maxnreg) == (expected.kwargs, expected.maxnreg)


def test_configs_that_a_best_config_cannot_tell_apart_are_tuned_again():
    best = {"B": 64, "num_warps": 4, "num_stages": 1}
    assert _config_of(best, [config(32, B=64), config(128, B=64)]) is None


def test_a_register_limit_tells_them_apart_on_releases_that_save_it():
    best = {"B": 64, "num_warps": 4, "num_stages": 1, "maxnreg": 128}
    configs = [config(32, B=64), config(128, B=64)]
    assert _config_of(best, configs, ["maxnreg"]).maxnreg == 128
    assert _config_of(best | {"B": 16}, configs[:1], ["maxnreg"]).maxnreg == 128
