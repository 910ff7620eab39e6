"""Imports point one way: adapters use the core's public names, and the core knows no compiler."""

import ast
from pathlib import Path

import kcache_remote

ROOT = Path(__file__).parents[1]


def imports(folder):
    """Each absolute import as (module, name), wherever in a file it stands."""
    found = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found |= {(alias.name, None) for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                found |= {(node.module, alias.name) for alias in node.names}
    assert found
    return found


def test_the_core_imports_no_compiler_and_no_adapter():
    libraries = {module.partition(".")[0] for module, _ in imports("kcache_remote")}
    assert not libraries & {"torch", "triton", "kcache_inductor", "kcache_triton"}


def test_adapters_use_only_the_public_names():
    used = {each for each in imports("adapters") if each[0].startswith("kcache_remote")}
    assert used <= {("kcache_remote", name) for name in kcache_remote.__all__}
    assert all(hasattr(kcache_remote, name) for name in kcache_remote.__all__)
