output "writer_env" {
  description = "The hosts' environment."
  value       = module.kcache.writer_env
  sensitive   = true
}

output "signing_key_arn" {
  description = "Where the private key goes."
  value       = module.kcache.signing_key_arn
}
