import pytest

from kcache_remote import Fingerprint

SOURCE = """
class Box:
    value = property(lambda s: s.held * {fget}, lambda s, v: vars(s).update(held=v * {fset}),
                     lambda s: vars(s).update(held={fdel}))
def work():
    return Box()
"""


def digest(**numbers):
    exec(SOURCE.format(**dict.fromkeys(("fget", "fset", "fdel"), 2) | numbers), scope := {})
    return Fingerprint().digest(scope["work"])


@pytest.mark.parametrize("function", ["fget", "fset", "fdel"])
def test_each_function_of_a_property_counts(function):
    assert digest() == digest() != digest(**{function: 3})
