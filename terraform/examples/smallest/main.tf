# A bucket and a place for the key, for one role that both reads and writes. It needs no VPC.

module "kcache" {
  source = "../.."

  trusted_keys     = [var.public_key]
  writer_role_arns = [var.role_arn]
}
