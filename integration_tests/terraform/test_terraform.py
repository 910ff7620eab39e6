"""What can be told of the Terraform module without applying it."""

import json
import re

import pytest

from kcache_remote._admin.gc import RENEW_AFTER_DAYS

from ..harness.terraform import MODULE, Workspace
from ..harness.terraform_mutations import MUTATIONS, failed_assertions

pytestmark = pytest.mark.slow

EXAMPLES = sorted(f"examples/{path.name}" for path in (MODULE / "examples").iterdir())


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("terraform"))
    workspace.init()
    return workspace


def findings(workspace, tool, within="."):
    return json.loads(workspace.run(tool, "validate", "-json", within=within))["diagnostics"]


def test_it_is_formatted_and_tflint_finds_nothing(workspace):
    assert not workspace.run("terraform", "fmt", "-check", "-diff", "-recursive")
    config = f"--config={workspace.folder / '.tflint.hcl'}"
    assert not workspace.run("tflint", "--recursive", config).strip()


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example_is_valid_with_the_module_that_it_calls(workspace, example):
    workspace.init(within=example)
    assert findings(workspace, "terraform", example) == []


def test_opentofu_finds_it_valid(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.init("tofu")
    assert findings(workspace, "tofu") == []


def test_its_own_tests_notice_each_safety_property_that_is_removed(workspace):
    """test_terraform_roles.py runs them with nothing removed."""
    assert failed_assertions(workspace, MUTATIONS) == {each.assertion for each in MUTATIONS}


def test_the_shortest_expiry_leaves_gc_as_long_again_to_renew_an_object():
    [shortest] = re.findall(r"expire_after_days >= (\d+)", (MODULE / "variables.tf").read_text())
    assert int(shortest) >= 2 * RENEW_AFTER_DAYS
