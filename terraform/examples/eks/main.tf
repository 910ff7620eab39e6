# Production on an EKS cluster that has the Pod Identity agent. Each of the service accounts
# kcache-reader, kcache-writer and kcache-maintainer gets its role.

data "aws_eks_cluster" "fleet" {
  name = var.cluster_name
}

locals {
  network = data.aws_eks_cluster.fleet.vpc_config[0]
}

resource "aws_kms_key" "kcache" {
  description         = "Encrypts kcache's bucket, index and signing key"
  enable_key_rotation = true
}

resource "aws_iam_role" "pod" {
  for_each = var.namespaces

  name_prefix = "kcache-${each.key}-"

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "pods.eks.amazonaws.com" }
      Action    = ["sts:AssumeRole", "sts:TagSession"]
      Condition = { StringEquals = {
        "aws:RequestTag/eks-cluster-arn"      = data.aws_eks_cluster.fleet.arn
        "aws:RequestTag/kubernetes-namespace" = each.value
      } }
    }]
  })
}

resource "aws_eks_pod_identity_association" "pod" {
  for_each = var.namespaces

  cluster_name    = var.cluster_name
  namespace       = each.value
  service_account = "kcache-${each.key}"
  role_arn        = aws_iam_role.pod[each.key].arn
}

module "kcache" {
  source = "../.."

  trusted_keys         = [var.public_key]
  reader_role_arns     = [aws_iam_role.pod["reader"].arn]
  writer_role_arns     = [aws_iam_role.pod["writer"].arn]
  maintainer_role_arns = [aws_iam_role.pod["maintainer"].arn]
  kms_key_arn          = aws_kms_key.kcache.arn

  vpc_id                      = local.network.vpc_id
  s3_endpoint_route_table_ids = var.s3_endpoint_route_table_ids

  redis = {
    subnet_ids                = local.network.subnet_ids
    client_security_group_ids = concat([local.network.cluster_security_group_id], var.node_security_group_ids)
    node_type                 = "cache.r7g.large"
  }
}
