# The index. All that it holds can be rebuilt from the bucket, so it has no backups.

locals {
  redis_count = var.redis == null ? 0 : 1
  redis_port  = 6379

  engines = {
    valkey = { version = "8.0", family = "valkey8" }
    redis  = { version = "7.1", family = "redis7" }
  }

  # A group of Redis users must have one called default. Here it can do nothing.
  redis_users = {
    for user, access in merge(local.access_strings, { default = "off -@all" }) :
    user => access if var.redis != null
  }
}

resource "aws_elasticache_replication_group" "index" {
  count = local.redis_count

  replication_group_id = var.name
  description          = "The index of kcache's bucket ${aws_s3_bucket.store.bucket}"
  engine               = var.redis.engine
  engine_version       = local.engines[var.redis.engine].version
  node_type            = var.redis.node_type
  parameter_group_name = aws_elasticache_parameter_group.index[0].name
  tags                 = var.tags

  # Or a change would wait up to a week for the maintenance window, and show in every plan till then.
  apply_immediately = true
  # Terraform would take a newer engine for drift, and can go back only by replacing the index.
  auto_minor_version_upgrade = false

  num_cache_clusters         = 1 + var.redis.replicas
  automatic_failover_enabled = true
  multi_az_enabled           = true

  port               = local.redis_port
  subnet_group_name  = aws_elasticache_subnet_group.index[0].name
  security_group_ids = [aws_security_group.index[0].id]
  user_group_ids     = [aws_elasticache_user_group.index[0].user_group_id]

  transit_encryption_enabled = true
  transit_encryption_mode    = "required"
  at_rest_encryption_enabled = true
  kms_key_id                 = var.kms_key_arn
}

resource "aws_elasticache_parameter_group" "index" {
  count = local.redis_count

  name   = "${var.name}-${local.engines[var.redis.engine].family}"
  family = local.engines[var.redis.engine].family
  tags   = var.tags

  # A full index drops what was used longest ago, and never refuses a write.
  parameter {
    name  = "maxmemory-policy"
    value = "allkeys-lru"
  }

  lifecycle {
    create_before_destroy = true
  }
}

resource "aws_elasticache_subnet_group" "index" {
  count = local.redis_count

  name       = var.name
  subnet_ids = var.redis.subnet_ids
  tags       = var.tags
}

resource "aws_security_group" "index" {
  count = local.redis_count

  name_prefix = "${var.name}-index-"
  description = "Lets the hosts of kcache reach its index"
  vpc_id      = var.vpc_id
  tags        = var.tags

  # Inline, so that Terraform also removes rules that were added by hand.
  ingress {
    description     = "Hosts of kcache"
    protocol        = "tcp"
    from_port       = local.redis_port
    to_port         = local.redis_port
    security_groups = var.redis.client_security_group_ids
    cidr_blocks     = var.redis.client_cidr_blocks
  }

  lifecycle {
    create_before_destroy = true
  }
}

resource "random_password" "redis" {
  for_each = local.redis_users

  length  = 40
  special = false # it goes in a URL
}

resource "aws_elasticache_user" "role" {
  for_each = local.redis_users

  user_id       = "${var.name}-${each.key}"
  user_name     = each.key
  engine        = var.redis.engine
  access_string = each.value
  passwords     = [random_password.redis[each.key].result]
  tags          = var.tags
}

resource "aws_elasticache_user_group" "index" {
  count = local.redis_count

  user_group_id = var.name
  engine        = var.redis.engine
  user_ids      = [for user in aws_elasticache_user.role : user.user_id]
  tags          = var.tags
}
