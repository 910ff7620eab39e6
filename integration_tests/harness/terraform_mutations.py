"""Edits that each take one safety property from the module, and the assertion that must notice.

The tests make all of them at once. To make them one at a time, which takes minutes:

    python -m integration_tests.harness.terraform_mutations
"""

import json
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from .terraform import Workspace


class Mutation(NamedTuple):
    assertion: str
    file: str
    pattern: str
    replacement: str


def _off(assertion, file, *switches):
    return [Mutation(assertion, file, rf"({name} += )true", r"\1false") for name in switches]


def _set(assertion, file, name, value):
    return Mutation(assertion, file, rf"( {name} += ).*", rf"\g<1>{value}")


_READ_THE_KEY = """
data "aws_secretsmanager_secret_version" "key" {
  secret_id = aws_secretsmanager_secret.signing_key.arn
}
"""
_BLOCKS = ("block_public_acls", "block_public_policy", "ignore_public_acls")
MUTATIONS = [
    *_off("private", "main.tf", *_BLOCKS, "restrict_public_buckets"),
    _set("no-acls", "main.tf", "object_ownership", '"ObjectWriter"'),
    Mutation("encrypted", "main.tf", '"AES256"', '"aws:kms:dsse"'),
    Mutation("tls-only", "main.tf", '(SecureTransport" = )"false"', r'\1"true"'),
    Mutation("tls-only", "main.tf", r', "\$\{aws_s3_bucket.store.arn\}/\*"', ""),
    Mutation("expiry", "main.tf", '"Enabled"', '"Disabled"'),
    Mutation("expiry", "main.tf", r"expiration \{[^}]*\}", ""),
    Mutation("unfinished-uploads", "main.tf", r"abort_incomplete\w+ \{[^}]*\}", ""),
    _set("recoverable", "main.tf", "force_destroy", "true"),
    _set("kms-bucket", "main.tf", "kms_master_key_id", "null"),
    _set("endpoint", "main.tf", "route_table_ids", "[]"),
    Mutation("reader-rights", "roles.tf", r'(reader += \["s3:GetObject")', r'\1, "s3:PutObject"'),
    Mutation("writer-rights", "roles.tf", r'(writer += \["s3:Get\w+")', r'\1, "s3:DeleteObject"'),
    Mutation("maintainer-rights", "roles.tf", 'if role == "writer"', 'if role != "reader"'),
    Mutation("grants", "roles.tf", r"role\[each.value.role\]", 'role["maintainer"]'),
    Mutation("broad-rights", "roles.tf", r'"s3:PutObject\*", ', ""),
    Mutation("two-lists", "roles.tf", r"setsubtract(\(var.writer_role_arns), .*", r"toset\1)"),
    Mutation("kms-rights", "roles.tf", r'\? \["kms:Decrypt"\]', '? ["kms:*"]'),
    Mutation("reader-keys", "roles.tf", "%R~", "~"),
    Mutation("key-for-writers", "signing_key.tf", "ArnNotEquals", "ArnEquals"),
    Mutation("key-not-in-state", "signing_key.tf", r"\Z", _READ_THE_KEY),
    _set("recoverable", "signing_key.tf", "recovery_window_in_days", "0"),
    _set("kms-rest", "signing_key.tf", "kms_key_id", "null"),
    _set("kms-rest", "redis.tf", "kms_key_id", "null"),
    *_off("index-tls", "redis.tf", "transit_encryption_enabled"),
    _set("index-tls", "redis.tf", "transit_encryption_mode", '"preferred"'),
    *_off("index-at-rest", "redis.tf", "at_rest_encryption_enabled"),
    *_off("failover", "redis.tf", "automatic_failover_enabled", "multi_az_enabled"),
    _set("failover", "redis.tf", "num_cache_clusters", "1"),
    Mutation("eviction", "redis.tf", "allkeys-lru", "noeviction"),
    _set("eviction", "redis.tf", "parameter_group_name", '"default.valkey8"'),
    _set("clients-only", "redis.tf", "cidr_blocks", '["0.0.0.0/0"]'),
    _set("clients-only", "redis.tf", "from_port", "0"),
    _set("users", "redis.tf", "user_group_ids", "[]"),
    Mutation("no-default-user", "redis.tf", "off -@all", "on ~* +@all"),
    Mutation("access-strings", "redis.tf", "= each.value", '= "${each.value} +@all"'),
    Mutation("passwords", "redis.tf", r"redis\[each.key\]", 'redis["writer"]'),
    Mutation("redis-urls", "outputs.tf", "rediss:", "redis:"),
    Mutation("reader-environment", "outputs.tf", 'role == "writer"', "true"),
    Mutation(
        "sensitive", "outputs.tf", r"(\S+env_files.reader)\s+sensitive.*", r"nonsensitive(\1)"
    ),
]


def failed_assertions(workspace, mutations):
    """The names of the assertions that `terraform test` fails with these edits made."""
    originals = {path: path.read_text() for path in workspace.folder.glob("*.tf")}
    try:
        for mutation in mutations:
            path = workspace.folder / mutation.file
            text, count = re.subn(mutation.pattern, mutation.replacement, path.read_text())
            assert count == 1, f"{mutation} matches {count} times"
            path.write_text(text)
        output = workspace.run("terraform", "test", "-json", check=False)
    finally:
        for path, text in originals.items():
            path.write_text(text)
    diagnostics = [json.loads(line).get("diagnostic") for line in output.splitlines()]
    return {
        each["detail"].partition(":")[0] if "assertion" in each["summary"] else each["summary"]
        for each in diagnostics
        if each and each["severity"] == "error"
    }


def main():
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        workspace.init()
        for mutation in MUTATIONS:
            failed = failed_assertions(workspace, [mutation])
            missed += mutation.assertion not in failed
            print(f"{mutation.assertion}: {mutation.pattern} fails {sorted(failed)}", flush=True)
    print(f"{len(MUTATIONS) - missed} of {len(MUTATIONS)} were noticed.")
    return missed


if __name__ == "__main__":
    sys.exit(main())
