# A bucket and a place for the key, for one role that both reads and writes. It needs no VPC.
# With no maintainer to run `kcache gc`, each entry expires 90 days after it was written.

module "kcache" {
  source = "../.."

  trusted_keys     = [var.public_key]
  writer_role_arns = [var.role_arn]
}
