# The provider is a mock, so these run without an account. Each message begins with the name by
# which integration_tests/harness/terraform_mutations.py shows that the assertion can fail.

mock_provider "aws" {
  mock_data "aws_region" {
    defaults = { region = "eu-west-1" }
  }

  mock_resource "aws_s3_bucket" {
    defaults = { bucket = "store", arn = "arn:aws:s3:::store" }
  }

  mock_resource "aws_secretsmanager_secret" {
    defaults = { arn = "arn:aws:secretsmanager:eu-west-1:111122223333:secret:key-AbCdEf" }
  }

  mock_resource "aws_elasticache_replication_group" {
    defaults = { primary_endpoint_address = "index.example" }
  }

  mock_data "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::111122223333:role/fleet/any" }
  }
}

variables {
  trusted_keys         = ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g ci, \"main\"\n"]
  reader_role_arns     = ["arn:aws:iam::111122223333:role/fleet/training"]
  writer_role_arns     = ["arn:aws:iam::111122223333:role/fleet/ci"]
  maintainer_role_arns = ["arn:aws:iam::111122223333:role/fleet/gc"]
}

run "smallest" {
  assert {
    condition = alltrue([
      aws_s3_bucket_public_access_block.store.block_public_acls,
      aws_s3_bucket_public_access_block.store.block_public_policy,
      aws_s3_bucket_public_access_block.store.ignore_public_acls,
      aws_s3_bucket_public_access_block.store.restrict_public_buckets,
    ])
    error_message = "private: all public access must be blocked."
  }

  assert {
    condition     = aws_s3_bucket_ownership_controls.store.rule[0].object_ownership == "BucketOwnerEnforced"
    error_message = "no-acls: policies alone must decide who has access."
  }

  assert {
    condition     = one(aws_s3_bucket_server_side_encryption_configuration.store.rule).apply_server_side_encryption_by_default[0].sse_algorithm == "AES256"
    error_message = "encrypted: without a KMS key, S3's own must encrypt the bucket."
  }

  assert {
    condition = jsondecode(aws_s3_bucket_policy.store.policy).Statement[0] == {
      Sid       = "TlsOnly"
      Effect    = "Deny"
      Principal = "*"
      Action    = "s3:*"
      Resource  = ["arn:aws:s3:::store", "arn:aws:s3:::store/*"]
      Condition = { Bool = { "aws:SecureTransport" = "false" } }
    }
    error_message = "tls-only: the bucket's policy must deny all without TLS."
  }

  assert {
    condition = [
      for each in jsondecode(aws_s3_bucket_policy.store.policy).Statement :
      join(" ", flatten([each.Effect, each.Condition.ArnEquals["aws:PrincipalArn"], each.Action, each.Resource]))
      if each.Sid != "TlsOnly"
      ] == [
      "Deny arn:aws:iam::111122223333:role/fleet/training s3:PutObject* s3:DeleteObject* arn:aws:s3:::store/*",
      "Deny arn:aws:iam::111122223333:role/fleet/ci s3:DeleteObject* arn:aws:s3:::store/*",
    ]
    error_message = "broad-rights: whatever else its role may do, a reader must not write, nor a writer delete."
  }

  assert {
    condition = alltrue([
      aws_s3_bucket_lifecycle_configuration.store.rule[0].status == "Enabled",
      aws_s3_bucket_lifecycle_configuration.store.rule[0].expiration[*].days == tolist([90]),
    ])
    error_message = "expiry: what was not written for 90 days must go."
  }

  assert {
    condition     = aws_s3_bucket_lifecycle_configuration.store.rule[0].abort_incomplete_multipart_upload[*].days_after_initiation == tolist([1])
    error_message = "unfinished-uploads: they must go after a day."
  }

  assert {
    condition     = !aws_s3_bucket.store.force_destroy && aws_secretsmanager_secret.signing_key.recovery_window_in_days == 30
    error_message = "recoverable: by default a destroy must lose neither entries nor the key."
  }

  assert {
    condition = { for each in jsondecode(aws_iam_policy.role["reader"].policy).Statement : join(" ", each.Resource) => each.Action } == {
      "arn:aws:s3:::store"   = ["s3:ListBucket"]
      "arn:aws:s3:::store/*" = ["s3:GetObject"]
    }
    error_message = "reader-rights: a reader must read the bucket, and no more."
  }

  assert {
    condition = { for each in jsondecode(aws_iam_policy.role["writer"].policy).Statement : join(" ", each.Resource) => each.Action } == {
      "arn:aws:s3:::store"                        = ["s3:ListBucket"]
      "arn:aws:s3:::store/*"                      = ["s3:GetObject", "s3:PutObject"]
      (aws_secretsmanager_secret.signing_key.arn) = ["secretsmanager:GetSecretValue"]
    }
    error_message = "writer-rights: a writer must also add entries and read the key, but not delete."
  }

  assert {
    condition = { for each in jsondecode(aws_iam_policy.role["maintainer"].policy).Statement : join(" ", each.Resource) => each.Action } == {
      "arn:aws:s3:::store"   = ["s3:ListBucket"]
      "arn:aws:s3:::store/*" = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
    }
    error_message = "maintainer-rights: a maintainer must also delete, but not read the key."
  }

  assert {
    condition = { for each in aws_iam_role_policy.given : each.role => each.policy } == {
      training = aws_iam_policy.role["reader"].policy
      ci       = aws_iam_policy.role["writer"].policy
      gc       = aws_iam_policy.role["maintainer"].policy
    }
    error_message = "grants: each role must get its own policy."
  }

  assert {
    condition = jsondecode(aws_secretsmanager_secret_policy.signing_key.policy).Statement == [{
      Sid       = "WritersOnly"
      Effect    = "Deny"
      Principal = "*"
      Action    = "secretsmanager:GetSecretValue"
      Resource  = "*"
      Condition = { ArnNotEquals = { "aws:PrincipalArn" = ["arn:aws:iam::111122223333:role/fleet/ci"] } }
    }]
    error_message = "key-for-writers: the secret must deny all but the writers."
  }

  assert {
    condition     = !anytrue([for name in fileset(path.module, "*.tf") : can(regex("aws_secretsmanager_secret_version|tls_private_key", file(name)))])
    error_message = "key-not-in-state: the module must neither make, write nor read the secret's value."
  }

  assert {
    condition     = nonsensitive(output.reader_env) == <<-ENV
      AWS_DEFAULT_REGION=eu-west-1
      KCACHE_TRUSTED_KEYS="ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g"
      KCACHE_URL=s3://store
    ENV
    error_message = "reader-environment: it must name the store and the public key alone."
  }

  assert {
    condition     = alltrue([for each in [output.reader_env, output.writer_env, output.maintainer_env, output.environments] : issensitive(each)])
    error_message = "sensitive: environments may hold passwords."
  }

  assert {
    condition     = length(aws_elasticache_replication_group.index) + length(aws_elasticache_user.role) + length(aws_vpc_endpoint.s3) == 0
    error_message = "optional: ElastiCache and the endpoint must be asked for."
  }
}

run "production" {
  variables {
    kms_key_arn                 = "arn:aws:kms:eu-west-1:111122223333:key/1234abcd"
    vpc_id                      = "vpc-01"
    s3_endpoint_route_table_ids = ["rtb-01"]
    redis = {
      subnet_ids                = ["subnet-01", "subnet-02"]
      client_security_group_ids = ["sg-01"]
      client_cidr_blocks        = ["10.1.0.0/16"]
    }
  }

  assert {
    condition = alltrue([for rule in aws_s3_bucket_server_side_encryption_configuration.store.rule : alltrue([
      rule.bucket_key_enabled,
      rule.apply_server_side_encryption_by_default[0].sse_algorithm == "aws:kms",
      rule.apply_server_side_encryption_by_default[0].kms_master_key_id == var.kms_key_arn,
    ])])
    error_message = "kms-bucket: the key that was given must encrypt the bucket."
  }

  assert {
    condition     = aws_secretsmanager_secret.signing_key.kms_key_id == var.kms_key_arn && aws_elasticache_replication_group.index[0].kms_key_id == var.kms_key_arn
    error_message = "kms-rest: it must also encrypt the secret and the index."
  }

  assert {
    condition = { for role, policy in aws_iam_policy.role : role => flatten([
      for each in jsondecode(policy.policy).Statement :
      [each.Action, each.Condition.StringEquals["kms:ViaService"]] if each.Resource == [var.kms_key_arn]
      ]) } == {
      reader     = ["kms:Decrypt", "s3.eu-west-1.amazonaws.com"]
      writer     = ["kms:Decrypt", "kms:GenerateDataKey", "s3.eu-west-1.amazonaws.com", "secretsmanager.eu-west-1.amazonaws.com"]
      maintainer = ["kms:Decrypt", "kms:GenerateDataKey", "s3.eu-west-1.amazonaws.com"]
    }
    error_message = "kms-rights: each role must use the key only as far as it needs."
  }

  assert {
    condition = alltrue([
      aws_vpc_endpoint.s3[0].vpc_endpoint_type == "Gateway",
      aws_vpc_endpoint.s3[0].service_name == "com.amazonaws.eu-west-1.s3",
      aws_vpc_endpoint.s3[0].route_table_ids == toset(["rtb-01"]),
    ])
    error_message = "endpoint: the route tables must get a gateway to S3."
  }

  assert {
    condition     = aws_elasticache_replication_group.index[0].transit_encryption_enabled && aws_elasticache_replication_group.index[0].transit_encryption_mode == "required"
    error_message = "index-tls: the index must demand TLS."
  }

  assert {
    condition     = tostring(aws_elasticache_replication_group.index[0].at_rest_encryption_enabled) == "true"
    error_message = "index-at-rest: the index must be encrypted at rest."
  }

  assert {
    condition = alltrue([
      aws_elasticache_replication_group.index[0].automatic_failover_enabled,
      aws_elasticache_replication_group.index[0].multi_az_enabled,
      aws_elasticache_replication_group.index[0].num_cache_clusters == 2,
    ])
    error_message = "failover: a replica in another zone must take over by itself."
  }

  assert {
    condition = alltrue([
      aws_elasticache_replication_group.index[0].parameter_group_name == aws_elasticache_parameter_group.index[0].name,
      { for each in aws_elasticache_parameter_group.index[0].parameter : each.name => each.value } == { maxmemory-policy = "allkeys-lru" },
    ])
    error_message = "eviction: a full index must drop what was used longest ago."
  }

  assert {
    condition = aws_elasticache_replication_group.index[0].security_group_ids == toset([aws_security_group.index[0].id]) && [
      for rule in aws_security_group.index[0].ingress :
      join(" ", flatten([rule.protocol, rule.from_port, rule.to_port, rule.security_groups, rule.cidr_blocks, rule.ipv6_cidr_blocks == null ? [] : rule.ipv6_cidr_blocks]))
    ] == ["tcp 6379 6379 sg-01 10.1.0.0/16"]
    error_message = "clients-only: the index must be open on one port, to the clients given."
  }

  assert {
    condition = alltrue([
      aws_elasticache_replication_group.index[0].user_group_ids == toset(["kcache"]),
      aws_elasticache_user_group.index[0].user_ids == toset(["kcache-default", "kcache-maintainer", "kcache-reader", "kcache-writer"]),
    ])
    error_message = "users: the index must know each role's user."
  }

  assert {
    condition     = aws_elasticache_user.role["default"].access_string == "off -@all"
    error_message = "no-default-user: nobody must get in without a user."
  }

  # integration_tests/terraform/test_terraform_roles.py loads them into Redis, and tries each role.
  assert {
    condition     = alltrue([for role, access in output.redis_access_strings : aws_elasticache_user.role[role].access_string == access])
    error_message = "access-strings: each user must have its role's."
  }

  assert {
    condition     = toset(flatten(regexall("(?:^| |\\()(?:%R?W)?~(\\S+)", output.redis_access_strings.reader))) == toset(["kcache-report:*"])
    error_message = "reader-keys: a reader must write nothing but reports."
  }

  assert {
    condition     = length(distinct([for user in aws_elasticache_user.role : nonsensitive(one(user.passwords))])) == 4
    error_message = "passwords: each user must have its own."
  }

  assert {
    condition = alltrue([
      for role, environment in nonsensitive(output.environments) :
      environment.KCACHE_REDIS_URL == "rediss://${role}:${one(aws_elasticache_user.role[role].passwords)}@index.example:6379"
    ])
    error_message = "redis-urls: each role must connect as its own user, over TLS."
  }
}

run "other_choices" {
  command = plan

  variables {
    vpc_id               = "vpc-01"
    redis                = { subnet_ids = ["subnet-01", "subnet-02"], client_cidr_blocks = ["10.0.0.0/8"], engine = "redis" }
    reader_role_arns     = []
    maintainer_role_arns = ["arn:aws:iam::111122223333:role/fleet/gc", "arn:aws:iam::111122223333:role/fleet/ci"]
  }

  assert {
    condition     = jsondecode(aws_s3_bucket_policy.store.policy).Statement[*].Sid == ["TlsOnly"]
    error_message = "two-lists: a writer that is a maintainer too must be able to delete."
  }

  assert {
    condition = alltrue([
      aws_elasticache_replication_group.index[0].engine_version == "7.1",
      aws_elasticache_parameter_group.index[0].family == "redis7",
      aws_elasticache_user_group.index[0].engine == "redis",
    ])
    error_message = "redis-engine: it must be version 7, whose ACLs tell reading a key from writing it."
  }
}

run "unsafe_inputs" {
  command = plan

  variables {
    name                        = "My_Cache"
    trusted_keys                = ["-----BEGIN PRIVATE KEY-----"]
    reader_role_arns            = ["training"]
    writer_role_arns            = ["*"]
    maintainer_role_arns        = ["arn:aws:iam::111122223333:user/gc"]
    expire_after_days           = 59
    kms_key_arn                 = "arn:aws:kms:eu-west-1:111122223333:alias/cache"
    s3_endpoint_route_table_ids = ["subnet-01"]
    redis                       = { subnet_ids = ["subnet-01", "subnet-02"], client_cidr_blocks = ["0.0.0.0/0"] }
    tags                        = { "aws:team" = "ml" }
  }

  expect_failures = [
    var.name, var.trusted_keys, var.reader_role_arns, var.writer_role_arns, var.maintainer_role_arns,
    var.expire_after_days, var.kms_key_arn, var.s3_endpoint_route_table_ids, var.redis, var.tags,
  ]
}

run "missing_inputs" {
  command = plan

  variables {
    trusted_keys     = []
    writer_role_arns = []
    vpc_id           = "vpc-01"
    redis            = { subnet_ids = ["subnet-01", "subnet-02"], client_security_group_ids = ["sg-01"], replicas = 0 }
  }

  expect_failures = [var.trusted_keys, var.writer_role_arns, var.redis]
}

run "role_of_another_account" {
  command = plan

  variables {
    writer_role_arns = ["arn:aws:iam::444455556666:role/fleet/ci"]
  }

  expect_failures = [data.aws_iam_role.given]
}

run "no_vpc" {
  command = plan

  variables {
    s3_endpoint_route_table_ids = ["rtb-01"]
  }

  expect_failures = [var.vpc_id]
}
