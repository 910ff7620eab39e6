variable "public_key" {
  description = "The text of PATH.pub, from `kcache keygen PATH`."
  type        = string
}

variable "cluster_name" {
  description = "The EKS cluster."
  type        = string
}

variable "namespaces" {
  description = "Each role's Kubernetes namespace. Whoever can start a pod in the writer's can read the signing key."
  type        = object({ reader = string, writer = string, maintainer = string })
  default     = { reader = "training", writer = "kcache", maintainer = "kcache" }
}

variable "node_security_group_ids" {
  description = "The security groups of nodes that do not have the cluster's own."
  type        = list(string)
  default     = []
}

variable "s3_endpoint_route_table_ids" {
  description = "The nodes' route tables, unless they have a gateway endpoint for S3 already."
  type        = list(string)
  default     = []
}
