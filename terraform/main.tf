# The bucket, which is the truth. The index is in redis.tf, and who may do what in roles.tf.

data "aws_region" "current" {}

resource "aws_s3_bucket" "store" {
  bucket_prefix = "${var.name}-"
  force_destroy = var.force_destroy
  tags          = var.tags
}

resource "aws_s3_bucket_public_access_block" "store" {
  bucket                  = aws_s3_bucket.store.bucket
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_ownership_controls" "store" {
  bucket = aws_s3_bucket.store.bucket

  rule {
    object_ownership = "BucketOwnerEnforced"
  }
}

resource "aws_s3_bucket_server_side_encryption_configuration" "store" {
  bucket = aws_s3_bucket.store.bucket

  rule {
    # Without a bucket key, each read of a starting fleet would be a request to KMS.
    bucket_key_enabled = var.kms_key_arn != null

    apply_server_side_encryption_by_default {
      sse_algorithm     = var.kms_key_arn == null ? "AES256" : "aws:kms"
      kms_master_key_id = var.kms_key_arn
    }
  }
}

resource "aws_s3_bucket_policy" "store" {
  # S3 refuses changes to one bucket's policy and its access block at the same moment.
  bucket = aws_s3_bucket_public_access_block.store.bucket

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [{
        Sid       = "TlsOnly"
        Effect    = "Deny"
        Principal = "*"
        Action    = "s3:*"
        Resource  = [aws_s3_bucket.store.arn, "${aws_s3_bucket.store.arn}/*"]
        Condition = { Bool = { "aws:SecureTransport" = "false" } }
      }],
      [for denial in local.denied : {
        Sid       = denial.sid
        Effect    = "Deny"
        Principal = "*"
        Action    = denial.actions
        Resource  = "${aws_s3_bucket.store.arn}/*"
        Condition = { ArnEquals = { "aws:PrincipalArn" = denial.arns } }
      } if length(denial.arns) > 0],
    )
  })
}

# S3 counts from an object's last write and knows nothing of reads, so this is the backstop:
# `kcache gc` removes what is idle, and writes anew what is in use before it gets this old.
resource "aws_s3_bucket_lifecycle_configuration" "store" {
  bucket = aws_s3_bucket.store.bucket

  rule {
    id     = "expire"
    status = "Enabled"

    filter {}

    expiration {
      days = var.expire_after_days
    }

    abort_incomplete_multipart_upload {
      days_after_initiation = 1
    }
  }
}

# It has no policy of its own, since all of these subnets' traffic to S3 passes through it.
resource "aws_vpc_endpoint" "s3" {
  count = length(var.s3_endpoint_route_table_ids) > 0 ? 1 : 0

  vpc_id            = var.vpc_id
  service_name      = "com.amazonaws.${data.aws_region.current.region}.s3"
  vpc_endpoint_type = "Gateway"
  route_table_ids   = var.s3_endpoint_route_table_ids
  tags              = merge({ Name = "${var.name}-s3" }, var.tags)
}
