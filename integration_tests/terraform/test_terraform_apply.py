"""The module, applied to moto without ElastiCache, and used through its outputs alone."""

import json
import shlex
import zipfile

import pytest

from kcache_remote._config.key_files import write_key_pair

from ..harness.moto import Moto
from ..harness.terraform import Workspace

pytestmark = pytest.mark.slow

ROLES = ("reader", "writer", "maintainer")
PROVIDER = """
provider "aws" {
  skip_metadata_api_check = true
  s3_use_path_style       = true
}
"""


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with Moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    path = tmp_path_factory.mktemp("key") / "key"
    write_key_pair(path)
    return path


@pytest.fixture(scope="module")
def applied(moto, key, tmp_path_factory):
    """The guide's steps: apply, then put the key in the secret."""
    workspace = Workspace(tmp_path_factory.mktemp("applied"), moto.port)
    inputs = {"trusted_keys": [key.with_suffix(".pub").read_text()], "force_destroy": True}
    (workspace.folder / "terraform.tfvars.json").write_text(json.dumps(inputs | account(moto)))
    (workspace.folder / "moto.tf").write_text(PROVIDER)
    workspace.init()
    workspace.run("terraform", "apply", "-auto-approve")
    moto.client("secretsmanager").put_secret_value(
        SecretId=workspace.outputs["signing_key_arn"], SecretString=key.read_text()
    )
    return workspace


def account(moto):
    """Makes what a user would have already, and returns the inputs that name it."""
    iam, ec2 = moto.client("iam"), moto.client("ec2")
    roles = {}
    for role in ROLES:
        made = iam.create_role(RoleName=role, Path="/fleet/", AssumeRolePolicyDocument="{}")
        roles[f"{role}_role_arns"] = [made["Role"]["Arn"]]
    table = ec2.describe_route_tables()["RouteTables"][0]
    return roles | {
        "kms_key_arn": moto.client("kms").create_key()["KeyMetadata"]["Arn"],
        "vpc_id": table["VpcId"],
        "s3_endpoint_route_table_ids": [table["RouteTableId"]],
    }


def environment(applied, role):
    """As a shell would read the output."""
    return dict(word.split("=", 1) for word in shlex.split(applied.outputs[f"{role}_env"]))


def test_a_second_plan_finds_no_drift_and_the_state_holds_no_private_key(applied, key):
    applied.run("terraform", "plan", "-detailed-exitcode", "-out=second.plan")
    body = key.read_text().splitlines()[1]
    with zipfile.ZipFile(applied.folder / "second.plan") as plan:
        refreshed = plan.read("tfstate").decode()
    assert applied.outputs["signing_key_arn"] in refreshed
    assert body not in refreshed


@pytest.mark.parametrize("role", ROLES)
def test_each_role_has_its_own_policy(applied, moto, role):
    iam = moto.client("iam")
    [name] = iam.list_role_policies(RoleName=role)["PolicyNames"]
    managed = iam.get_policy_version(PolicyArn=applied.outputs["policy_arns"][role], VersionId="v1")
    given = iam.get_role_policy(RoleName=role, PolicyName=name)
    assert given["PolicyDocument"] == managed["PolicyVersion"]["Document"]


def test_a_fresh_reader_loads_what_a_writer_compiled(applied, moto, fleet):
    # moto is reached without TLS, and would apply the denial even with it: it knows no conditions.
    s3, bucket = moto.client("s3"), applied.outputs["bucket"]
    with pytest.raises(s3.exceptions.ClientError, match="403"):
        s3.put_object(Bucket=bucket, Key="plain", Body=b"")
    s3.delete_bucket_policy(Bucket=bucket)

    writer = fleet.host(moto.environment | environment(applied, "writer"))
    cold = writer.run("workloads.py", "softmax")
    assert not cold.warnings
    assert cold.builds["g++"] > 0
    assert cold.stats.writes > 0

    reader = fleet.host(moto.environment | environment(applied, "reader"))
    warm = reader.run("workloads.py", "softmax")
    assert not warm.warnings
    assert warm.report["lowerings"] == 0
    assert not warm.builds
    assert set(warm.stats.hits) == {"s3"}


def test_destroy_leaves_nothing(applied, moto):
    def remains():
        iam = moto.client("iam")
        endpoints = moto.client("ec2").describe_vpc_endpoints()["VpcEndpoints"]
        return [
            len(moto.client("s3").list_buckets()["Buckets"]),
            len(moto.client("secretsmanager").list_secrets()["SecretList"]),
            len(iam.list_policies(Scope="Local")["Policies"]),
            sum(len(iam.list_role_policies(RoleName=role)["PolicyNames"]) for role in ROLES),
            sum(endpoint["State"] != "deleted" for endpoint in endpoints),
        ]

    assert remains() == [1, 1, 3, 3, 1]
    applied.run("terraform", "destroy", "-auto-approve")
    assert remains() == [0, 0, 0, 0, 0]
