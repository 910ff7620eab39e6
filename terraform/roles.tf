# What each role may do, in IAM and in Redis.

locals {
  role_arn = "^arn:aws[a-z-]*:iam::\\d{12}:role/(?:.+/)?([\\w+=,.@-]+)$"

  role_arns = {
    reader     = var.reader_role_arns
    writer     = var.writer_role_arns
    maintainer = var.maintainer_role_arns
  }

  # By position, since a role that the same apply makes has no ARN yet.
  grants = merge([for role, arns in local.role_arns : {
    for position, arn in arns : "${role}-${position}" => { role = role, arn = arn }
  }]...)

  object_actions = {
    reader     = ["s3:GetObject"]
    writer     = ["s3:GetObject", "s3:PutObject"]
    maintainer = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
  }

  # Each role's statements, less their Effect.
  allowed = { for role, actions in local.object_actions : role => concat(
    [
      { Sid = "Objects", Action = actions, Resource = ["${aws_s3_bucket.store.arn}/*"] },
      # Without it S3 answers 403 for a missing entry, and a miss would look like a fault.
      { Sid = "Listing", Action = ["s3:ListBucket"], Resource = [aws_s3_bucket.store.arn] },
    ],
    [for statement in [{
      Sid      = "SigningKey"
      Action   = ["secretsmanager:GetSecretValue"]
      Resource = [aws_secretsmanager_secret.signing_key.arn]
    }] : statement if role == "writer"],
    [for statement in [{
      Sid      = "Encryption"
      Action   = role == "reader" ? ["kms:Decrypt"] : ["kms:Decrypt", "kms:GenerateDataKey"]
      Resource = [var.kms_key_arn]
      Condition = { StringEquals = { "kms:ViaService" = [
        for service in role == "writer" ? ["s3", "secretsmanager"] : ["s3"] :
        "${service}.${data.aws_region.current.region}.amazonaws.com"
      ] } }
    }] : statement if var.kms_key_arn != null],
  ) }

  # For the bucket's policy, since a fleet's roles often have broad rights in S3 already.
  denied = [
    {
      sid     = "ReadersCannotWrite"
      actions = ["s3:PutObject*", "s3:DeleteObject*"]
      arns    = setsubtract(var.reader_role_arns, concat(var.writer_role_arns, var.maintainer_role_arns))
    },
    {
      sid     = "WritersCannotDelete"
      actions = ["s3:DeleteObject*"]
      arns    = setsubtract(var.writer_role_arns, var.maintainer_role_arns)
    },
  ]

  # Every host may write reports: statistics and marks of use, which decide nothing but what gc
  # keeps. A writer's lease expires by itself, so only a maintainer needs to delete.
  host_rights = "~kcache-report:* -@all +getrange +strlen +scan +cluster|slots +set +expire +hincrbyfloat +hgetall +ping"

  access_strings = {
    reader     = "on %R~kcache-index:* ${local.host_rights}"
    writer     = "on ~kcache-index:* ${local.host_rights} +eval +get"
    maintainer = "on ~kcache-index:* ${local.host_rights} +unlink"
  }
}

resource "aws_iam_policy" "role" {
  for_each = local.object_actions

  name_prefix = "${var.name}-${each.key}-"
  description = "What a kcache ${each.key} needs"
  tags        = var.tags

  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for statement in local.allowed[each.key] : merge({ Effect = "Allow" }, statement)]
  })
}

# IAM finds a role by its name alone, but the secret and the bucket know it by its whole ARN.
data "aws_iam_role" "given" {
  for_each = local.grants

  name = regex(local.role_arn, each.value.arn)[0]

  lifecycle {
    postcondition {
      condition     = dirname(self.arn) == dirname(each.value.arn)
      error_message = "${each.value.arn} differs from this account's ${self.arn}. Check the ARN's account and path."
    }
  }
}

# Inline, so that each grant has a name of its own. When a role moves up its list, attaching the
# policy at the new position would race with detaching it at the old one, and could leave it none.
resource "aws_iam_role_policy" "given" {
  for_each = local.grants

  name_prefix = "${var.name}-${each.value.role}-"
  role        = data.aws_iam_role.given[each.key].name
  policy      = aws_iam_policy.role[each.value.role].policy
}
