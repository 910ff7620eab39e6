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

override_resource {
  target = aws_iam_policy.role["reader"]
  values = { arn = "arn:aws:iam::111122223333:policy/reader" }
}

override_resource {
  target = aws_iam_policy.role["writer"]
  values = { arn = "arn:aws:iam::111122223333:policy/writer" }
}

override_resource {
  target = aws_iam_policy.role["maintainer"]
  values = { arn = "arn:aws:iam::111122223333:policy/maintainer" }
}
