"""What import-linter cannot see: names in strings, the size of the top folders, and the exports."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import kcache_remote
from kcache_remote._autoload import IDLE_WITHOUT_URL
from kcache_remote._config.settings import Settings
from kcache_remote._config.variables import VARIABLES
from kcache_remote._kit.installed import InstalledAdapters

ROOT = Path(__file__).parents[1]


def test_the_core_names_no_adapter_and_none_of_their_kinds():
    (adapters := InstalledAdapters()).load()
    kinds = (f'"{name}"' if name.isalpha() else name for name in adapters.wordings)
    names = re.compile("|".join([*adapters.names, *kinds]), re.IGNORECASE)
    assert len(adapters.wordings) > 10
    found = {
        path.name: names.findall(path.read_text()) for path in ROOT.glob("kcache_remote/**/*.py")
    }
    assert {name: words for name, words in found.items() if words} == {}


@pytest.mark.parametrize(
    "folder",
    [
        "kcache_remote",
        "adapters/kcache_inductor",
        "adapters/kcache_aotinductor",
        "adapters/kcache_cpp_extension",
        "adapters/kcache_dynamo",
        "adapters/kcache_flashinfer",
        "adapters/kcache_helion",
        "adapters/kcache_traces",
        "adapters/kcache_vllm",
    ],
)
def test_few_modules_lie_at_the_top(folder):
    assert 0 < len(list((ROOT / folder).glob("*.py"))) <= 10


def test_type_checkers_see_the_exports_that_programs_get():
    tree = ast.parse((ROOT / "kcache_remote" / "__init__.py").read_text())
    typed = [node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname]
    assert sorted(typed) == kcache_remote.__all__
    assert all(hasattr(kcache_remote, name) for name in typed)


def test_the_reference_has_every_export_and_every_method_of_the_cache():
    reference = (ROOT / "docs" / "api.md").read_text()
    methods = [name for name in vars(kcache_remote.Cache) if not name.startswith("_")]
    names = (*kcache_remote.__all__, *methods)
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []


def test_every_list_of_the_settings_has_them_all():
    names = {variable.name for variable in VARIABLES}
    fields = {name.removeprefix("KCACHE_").lower() for name in names}
    assert set(inspect.signature(kcache_remote.enable).parameters) == fields
    assert set(inspect.signature(Settings).parameters) == fields | {"variables"}
    assert IDLE_WITHOUT_URL | {"KCACHE_URL"} == names
    documented = re.findall(r"^\| `(KCACHE_\w+)`", (ROOT / "docs/settings.md").read_text(), re.M)
    assert set(documented) == names
