# An empty secret. Its owner puts the key there, so that no plan or state ever holds it.
resource "aws_secretsmanager_secret" "signing_key" {
  name_prefix             = "${var.name}-signing-key-"
  description             = "Signs kcache entries. Whoever reads it can run code on every host that trusts it."
  kms_key_id              = var.kms_key_arn
  recovery_window_in_days = var.force_destroy ? 0 : 30
  tags                    = var.tags
}

# A denial outranks the broad rights that other roles in the account may have.
resource "aws_secretsmanager_secret_policy" "signing_key" {
  secret_arn          = aws_secretsmanager_secret.signing_key.arn
  block_public_policy = true

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Sid       = "WritersOnly"
      Effect    = "Deny"
      Principal = "*"
      Action    = "secretsmanager:GetSecretValue"
      Resource  = "*"
      Condition = { ArnNotEquals = { "aws:PrincipalArn" = var.writer_role_arns } }
    }]
  })
}
