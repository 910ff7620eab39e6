"""The contracts hold for what ships, and fail for a store or an adapter that breaks them."""

import sys

import pytest

from kcache_remote._stores.folder import FolderStore
from kcache_remote._stores.local import LocalStore
from kcache_remote.testing import check_adapter, check_store

FLAWS = {
    "no more than its limit": {
        "get": lambda self, name, limit: FolderStore.get(self, name, 1 << 30)
    },
    "without `replace` refuses": {
        "put": lambda self, n, data, replace=True: FolderStore.put(self, n, data)
    },
    "all below a folder": {"list": lambda self, folder: FolderStore.list(self, f"{folder}../")},
}
HOOK = "A = Hook('mine.a', ''); B = Hook('mine.b', '', {})\n"
ADAPTERS = {
    "begins with mine.": "ADAPTER = [Hook('other.a', '')]",
    "only one kind is called": "ADAPTER = Adapter(kinds=[Kind('timings')])",
    "does not begin with its own": "ADAPTER = Adapter(settings=[Variable('KCACHE_X', int, 0)])",
    "does not import wave": "import wave\n"
    + HOOK.format("")
    + "A.needs('wave:open'); ADAPTER = [A]",
    "finds its targets": HOOK.format("") + "A.needs('wave:gone'); ADAPTER = [A]",
    "requires is listed": HOOK.format("requires=[A]") + "ADAPTER = [B]",
    "forms no circle": HOOK.format("encloses=['mine.a'], inside=['mine.a']") + "ADAPTER = [A, B]",
    "wrap one function": HOOK.format("")
    + "ADAPTER = [A, B]\nfor h in ADAPTER: h.wraps('wave:open')(print)",
}


def test_the_local_tier_meets_the_contract_of_stores(tmp_path):
    check_store(store := LocalStore(tmp_path, 1 << 30))
    assert list(store.list("")) == []


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flawed_store_does_not(tmp_path, flaw):
    with pytest.raises(AssertionError, match=flaw):
        check_store(type("Flawed", (FolderStore,), FLAWS[flaw])(f"file://{tmp_path}"))


@pytest.mark.adapter
@pytest.mark.parametrize("name", ["inductor", "triton"])
def test_the_adapters_meet_theirs(name):
    assert len(check_adapter(name).hooks) > 5


@pytest.mark.adapter
@pytest.mark.parametrize("name", ["aotinductor", "cpp_extension"])
def test_the_adapters_for_native_builds_meet_theirs(name):
    assert check_adapter(name).kinds


@pytest.mark.parametrize("name", ["flashinfer", "helion"])
def test_the_adapters_for_kernel_libraries_meet_theirs(name):
    assert check_adapter(name).kinds


@pytest.mark.parametrize("flaw", ADAPTERS)
def test_a_flawed_adapter_does_not(tmp_path, monkeypatch, flaw):
    (package := tmp_path / "mine-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[kcache.adapters]\nmine = mine:ADAPTER\n")
    (tmp_path / "mine.py").write_text(f"from kcache_remote import *\n{ADAPTERS[flaw]}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    sys.modules.pop("mine", None)
    with pytest.raises(AssertionError, match=flaw):
        check_adapter("mine")
