output "reader_env" {
  description = "For `kubectl create secret generic kcache-reader --from-env-file`."
  value       = module.kcache.reader_env
  sensitive   = true
}

output "writer_env" {
  description = "For `kubectl create secret generic kcache-writer --from-env-file`."
  value       = module.kcache.writer_env
  sensitive   = true
}

output "maintainer_env" {
  description = "For `kubectl create secret generic kcache-maintainer --from-env-file`."
  value       = module.kcache.maintainer_env
  sensitive   = true
}

output "signing_key_arn" {
  description = "Where the private key goes."
  value       = module.kcache.signing_key_arn
}
