import importlib.machinery
import importlib.util
import itertools
import sys
import uuid

import pytest

from kcache_remote import Hook, KcacheError, Releases
from kcache_remote._kit.installed import in_order

SOURCE = """
__version__, notes = "1.9.2", []

def note(a):
    notes.append(a)
    return 6 / a

def add(a, b=1):
    return a + b

class Maths:
    def __init__(self):
        self._base = 10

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


def test_another_library_may_wrap_the_loader_of_a_hooked_module(library, host):
    hook, cache, ran = Hook("test", "replaces"), host("a"), []
    hook.wraps(f"{library}:add")(lambda call: "wrapped")
    hook.install(lambda: cache)
    spec = importlib.util.find_spec(library)
    execute = spec.loader.exec_module
    spec.loader.exec_module = lambda module: ran.append(execute(module))
    sys.modules[library] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert (module.add(1), len(ran)) == ("wrapped", 1)
    assert type(module.__loader__) is importlib.machinery.SourceFileLoader


def test_it_leaves_alone_the_calls_that_it_does_not_want(library, host):
    hook, cache = Hook("test", "replaces"), host("a")
    hook.wraps(f"{library}:add", when=lambda a, b=1: b > 1)(lambda call: "wrapped")
    hook.install(lambda: cache)
    add = importlib.import_module(library).add
    assert (add(1), add(1, b=2)) == (2, "wrapped")


def test_a_library_without_a_version_has_that_of_its_package(library, tmp_path):
    (metadata := tmp_path / f"{library}-3.1.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: {library}\nVersion: 3.1\n")
    releases = Releases(library, "1.0", "2.0")
    assert not releases.problem
    del importlib.import_module(library).__version__
    assert "3.1 is untested" in releases.problem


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


def test_a_module_that_is_gone_turns_off_the_hook_without_being_imported(library, host):
    moved, cache = Hook("moved", "cannot work"), host("a")
    moved.wraps(f"{library}.gone:add")(lambda call: "wrapped")
    dependent = Hook("dependent", "is unsafe alone", requires=[moved])
    dependent.wraps(f"{library}:add")(lambda call: "wrapped")
    patient = Hook("patient", "waits for a module that is there, and for a later release")
    patient.needs(f"{library}.user:add")
    patient.needs(f"{library}.future:add", since="1.10")
    for hook in (moved, dependent, patient):
        hook.install(lambda: cache)
    assert importlib.import_module(library).add(1) == 2
    assert moved.problem == f"{library}.gone:add: there is no such module"
    assert patient.problem is None
    assert f"{library}.user" not in sys.modules


@pytest.mark.parametrize(
    ("name", "since", "is_on"),
    [("Maths._base", "", True), ("Maths._gone", "", False), ("later", "1.9", False)],
)
def test_it_checks_the_attributes_of_instances_and_the_names_of_a_release(
    library, name, since, is_on
):
    hook = Hook("test", "needs a name")
    hook.needs(f"{library}:add {name}", since=since)
    hook.check()
    assert (hook.problem is None) == is_on


def fail_before(call):
    raise LookupError("ours")


def fail_after(call):
    call.proceed()
    raise LookupError("ours")


def fail_in_cleanup(call):
    try:
        return call.proceed()
    finally:
        raise LookupError("ours")


@pytest.mark.parametrize("wrapper", [fail_before, fail_after, fail_in_cleanup])
def test_a_wrapper_s_error_is_a_fault_and_the_call_runs_once(library, host, caplog, wrapper):
    hook, cache = Hook("faulty", "fails"), host("a")
    hook.wraps(f"{library}:note")(wrapper)
    hook.install(lambda: cache)
    module = importlib.import_module(library)
    assert module.note(2) == 3
    with pytest.raises(ZeroDivisionError):
        module.note(0)
    assert module.notes == [2, 0]
    assert caplog.text.count("could not run the hook faulty (LookupError: ours)") == 1


def test_the_wrapped_function_s_own_error_is_no_fault(library, host, caplog):
    hook, cache = Hook("sound", "passes calls on"), host("a", KCACHE_STRICT="1")
    hook.wraps(f"{library}:note")(lambda call: call.proceed())
    hook.wraps(f"{library}:add")(lambda call: call.instead(lambda: call["a"] / 0))
    hook.install(lambda: cache)
    for function in ("note", "add"):
        with pytest.raises(ZeroDivisionError):
            getattr(importlib.import_module(library), function)(0)
    assert caplog.text == ""


def test_if_strict_a_wrapper_s_error_is_raised(library, host):
    hook, cache = Hook("faulty", "fails"), host("a", KCACHE_STRICT="1")
    hook.wraps(f"{library}:note")(fail_before)
    hook.install(lambda: cache)
    with pytest.raises(KcacheError, match="could not run the hook faulty"):
        importlib.import_module(library).note(2)


@pytest.mark.parametrize(
    ("version", "is_trusted"),
    [
        ("1.9.0", True),
        ("1.10.3+cu130", True),
        ("1.8.9", False),
        ("1.11.0.dev1", False),
        ("2.9", False),
    ],
)
def test_releases_are_compared_by_number(library, version, is_trusted):
    tested = Releases(library, "1.9", "1.10")
    assert tested.problem is None  # until it is imported
    importlib.import_module(library).__version__ = version
    assert (tested.problem is None) == is_trusted


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_wrappers_nest_as_declared_whatever_their_order_in_the_list(library, host, order):
    hooks = [
        Hook("a", "outer", encloses=["b", "absent"]),
        Hook("b", ""),
        Hook("c", "", inside=["b"]),
    ]
    cache = host("a")
    for hook in hooks:
        hook.wraps(f"{library}:add")(lambda call, name=hook.name: f"{name}({call.proceed()})")
    for hook in in_order(hooks[place] for place in order):
        hook.install(lambda: cache)
    assert importlib.import_module(library).add(1) == "a(b(c(2)))"


@pytest.mark.parametrize(("last", "expected"), [("1.9", "wrapped"), ("1.8", 2)])
def test_outside_its_releases_a_hook_is_off_without_a_word(library, host, caplog, last, expected):
    hook, cache = Hook("old", "", releases=Releases(library, "1.0", last)), host("a")
    hook.wraps(f"{library}:add")(lambda call: "wrapped")
    hook.needs(f"{library}:{'note' if last == '1.9' else 'removed_since'}")
    hook.install(lambda: cache)
    assert importlib.import_module(library).add(1) == expected
    assert (hook.is_broken, caplog.text) == (False, "")


def test_it_wraps_the_copy_that_another_library_imported_earlier(library, tmp_path, host):
    (tmp_path / f"other_{library}.py").write_text(f"from {library} import add")
    importlib.invalidate_caches()
    other, hook, cache = importlib.import_module(f"other_{library}"), Hook("test", ""), host("a")
    hook.wraps(f"{library}:add")(lambda call: "wrapped")
    hook.install(lambda: cache)
    assert other.add(1) == "wrapped"
