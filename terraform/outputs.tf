locals {
  environments = { for role in keys(local.role_arns) : role => merge(
    {
      AWS_DEFAULT_REGION = data.aws_region.current.region
      KCACHE_URL         = "s3://${aws_s3_bucket.store.bucket}"
      # Less their comments, which may hold commas and quotes.
      KCACHE_TRUSTED_KEYS = join(",", [for key in var.trusted_keys : regex("ssh-ed25519 \\S+", key)])
    },
    role == "writer" ? { KCACHE_SIGNING_KEY = aws_secretsmanager_secret.signing_key.arn } : {},
    { for index in aws_elasticache_replication_group.index : "KCACHE_REDIS_URL" => format(
      "rediss://%s:%s@%s:%d",
      aws_elasticache_user.role[role].user_name,
      random_password.redis[role].result,
      index.primary_endpoint_address,
      local.redis_port,
    ) },
  ) }

  # A shell needs quotes around spaces. Docker and kubectl keep them, and kcache then drops them.
  env_files = { for role, environment in local.environments : role => join("", [
    for name, value in environment : format(strcontains(value, " ") ? "%s=\"%s\"\n" : "%s=%s\n", name, value)
  ]) }
}

output "reader_env" {
  description = "The environment of hosts that only read, as NAME=value lines for a shell, Docker or kubectl."
  value       = local.env_files.reader
  sensitive   = true
}

output "writer_env" {
  description = "The same for hosts that write."
  value       = local.env_files.writer
  sensitive   = true
}

output "maintainer_env" {
  description = "The same for `kcache gc` and `kcache purge`."
  value       = local.env_files.maintainer
  sensitive   = true
}

output "environments" {
  description = "The same as a map for each role, for other Terraform code."
  value       = local.environments
  sensitive   = true
}

output "signing_key_arn" {
  description = "The empty secret. Put the private key there with `aws secretsmanager put-secret-value`."
  value       = aws_secretsmanager_secret.signing_key.arn

  # If an apply fails halfway, the key must not go into a secret that has no policy yet.
  depends_on = [aws_secretsmanager_secret_policy.signing_key]
}

output "bucket" {
  description = "The bucket's name."
  value       = aws_s3_bucket.store.bucket
}

output "policy_arns" {
  description = "Each role's IAM policy, to attach to principals that the module was not given."
  value       = { for role, policy in aws_iam_policy.role : role => policy.arn }
}

output "redis_access_strings" {
  description = "Each role's Redis ACL, which also suits a Redis of your own."
  value       = local.access_strings
}
