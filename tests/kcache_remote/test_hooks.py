import importlib
import sys
import uuid

import pytest

from kcache_remote import Hook

SOURCE = """
def add(a, b=1):
    return a + b

class Maths:
    @staticmethod
    def negate(a):
        return -a
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    """The name of a package, not yet imported, whose module `user` holds `add` by name."""
    name = f"library_{uuid.uuid4().hex}"
    (tmp_path / name).mkdir()
    (tmp_path / name / "__init__.py").write_text(SOURCE)
    (tmp_path / name / "user.py").write_text("from . import add")
    monkeypatch.syspath_prepend(tmp_path)
    return name


@pytest.mark.parametrize("imported_first", [False, True])
def test_it_wraps_whatever_the_import_order(library, host, imported_first):
    if imported_first:
        importlib.import_module(f"{library}.user")
    hook, cache = Hook("test", "doubles"), host("a")
    hook.wraps(f"{library}:add", "b")(lambda call: call.proceed(b=call["b"] * 2))
    hook.wraps(f"{library}:Maths.negate")(lambda call: call.proceed() * 2)
    hook.install(lambda: cache)
    assert (library in sys.modules) == imported_first
    assert importlib.import_module(f"{library}.user").add(10) == 12
    assert sys.modules[library].Maths().negate(3) == -6


@pytest.mark.parametrize("hooked_in", ["", ".user"], ids=["its own module", "a later one"])
def test_it_wraps_the_copies_that_a_circular_import_has_made(library, tmp_path, host, hooked_in):
    (tmp_path / library / "__init__.py").write_text(SOURCE + "from . import user")
    hook, cache = Hook("test", "replaces"), host("a")
    hook.wraps(f"{library}{hooked_in}:add")(lambda call: "wrapped")
    hook.install(lambda: cache)
    package = importlib.import_module(library)
    assert package.add(1) == package.user.add(1) == "wrapped"


@pytest.mark.parametrize("target", [("subtract",), ("add", "c")])
def test_a_changed_target_turns_off_the_hook_and_those_that_require_it(
    library, host, caplog, target
):
    broken, cache = Hook("broken", "cannot work"), host("a")
    broken.needs(f"{library}:{target[0]}", *target[1:])
    dependent = Hook("dependent", "is unsafe alone", requires=[broken])
    dependent.wraps(f"{library}:add")(lambda call: "wrapped")
    for hook in (dependent, broken):
        hook.install(lambda: cache)
    assert importlib.import_module(library).add(1) == 2
    assert target[-1] in broken.problem
    assert dependent.problem == "it needs broken, which is off"
    assert "could not install the hook broken" in caplog.text
