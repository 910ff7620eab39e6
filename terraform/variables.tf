variable "name" {
  description = "Begins the name of everything that the module makes."
  type        = string
  default     = "kcache"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z](-?[a-z0-9])*$", var.name)) && length(var.name) <= 28
    error_message = "Use up to 28 lower-case letters, digits and single hyphens. Begin with a letter, and do not end with a hyphen."
  }
}

variable "trusted_keys" {
  description = "The public keys whose entries the fleet loads: the text of each PATH.pub from `kcache keygen PATH`."
  type        = list(string)
  nullable    = false

  validation {
    condition = length(var.trusted_keys) > 0 && alltrue([
      for key in var.trusted_keys : can(regex("^ssh-ed25519 AAAA[A-Za-z0-9+/]{64}( .*)?$", trimspace(key)))
    ])
    error_message = "Give at least one public key, each as the line \"ssh-ed25519 AAAA...\" from a .pub file. A private key must never be given to Terraform."
  }
}

variable "reader_role_arns" {
  description = "IAM roles that load entries, and can write nothing to the bucket."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for arn in var.reader_role_arns : can(regex(local.role_arn, arn))])
    error_message = "Give each role as arn:aws:iam::ACCOUNT:role/NAME."
  }
}

variable "writer_role_arns" {
  description = "IAM roles that also add entries. They alone can read the signing key, and so run code on every reader."
  type        = list(string)
  nullable    = false

  validation {
    condition     = length(var.writer_role_arns) > 0 && alltrue([for arn in var.writer_role_arns : can(regex(local.role_arn, arn))])
    error_message = "Give at least one role, each as arn:aws:iam::ACCOUNT:role/NAME."
  }
}

variable "maintainer_role_arns" {
  description = "IAM roles that can also delete, for `kcache gc` and `kcache purge`."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for arn in var.maintainer_role_arns : can(regex(local.role_arn, arn))])
    error_message = "Give each role as arn:aws:iam::ACCOUNT:role/NAME."
  }
}

variable "expire_after_days" {
  description = "S3 removes an object this long after it was last written. `kcache gc` writes anew what is still in use."
  type        = number
  default     = 90
  nullable    = false

  validation {
    condition     = var.expire_after_days >= 60 && floor(var.expire_after_days) == var.expire_after_days
    error_message = "Give a whole number, 60 or more: `kcache gc` renews an object once it is 30 days old, and needs time to get to it. To keep less, run gc with tighter limits."
  }
}

variable "kms_key_arn" {
  description = "A KMS key of yours for the bucket, the secret and ElastiCache. Without one, AWS's own keys encrypt them."
  type        = string
  default     = null

  validation {
    condition     = var.kms_key_arn == null || can(regex("^arn:aws[a-z-]*:kms:[a-z0-9-]+:\\d{12}:key/[\\w-]+$", var.kms_key_arn))
    error_message = "Give arn:aws:kms:REGION:ACCOUNT:key/ID. An alias does not work in an IAM policy."
  }
}

variable "vpc_id" {
  description = "The fleet's VPC. Needed for `redis` and `s3_endpoint_route_table_ids`."
  type        = string
  default     = null

  validation {
    condition     = var.vpc_id == null || can(regex("^vpc-[0-9a-f]+$", var.vpc_id))
    error_message = "Give the VPC's ID, such as vpc-0123456789abcdef0."
  }

  validation {
    condition     = var.vpc_id != null || (var.redis == null && length(var.s3_endpoint_route_table_ids) == 0)
    error_message = "Set vpc_id: ElastiCache and the S3 endpoint live in a VPC."
  }
}

variable "s3_endpoint_route_table_ids" {
  description = "Route tables that get a gateway endpoint for S3, which spares NAT's charges. Leave it empty if they have one."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for id in var.s3_endpoint_route_table_ids : can(regex("^rtb-[0-9a-f]+$", id))])
    error_message = "Give each route table's ID, such as rtb-0123456789abcdef0."
  }
}

variable "redis" {
  description = "An ElastiCache index, and who may connect to it. Without one, hosts use the bucket alone."
  type = object({
    subnet_ids                = list(string)
    client_security_group_ids = optional(list(string), [])
    client_cidr_blocks        = optional(list(string), [])
    engine                    = optional(string, "valkey")
    node_type                 = optional(string, "cache.t4g.medium")
    replicas                  = optional(number, 1)
  })
  default = null

  validation {
    condition     = var.redis == null ? true : length(distinct(var.redis.subnet_ids)) >= 2
    error_message = "Give subnet_ids in at least two zones, for failover."
  }

  validation {
    condition     = var.redis == null ? true : length(var.redis.client_security_group_ids) + length(var.redis.client_cidr_blocks) > 0
    error_message = "Give client_security_group_ids or client_cidr_blocks, or no host could connect."
  }

  validation {
    condition = var.redis == null ? true : alltrue([
      for block in var.redis.client_cidr_blocks : try(startswith(cidrnetmask(block), "255."), false)
    ])
    error_message = "Each of client_cidr_blocks must be an IPv4 block no wider than /8, such as 10.0.0.0/16."
  }

  validation {
    condition     = var.redis == null ? true : contains(["valkey", "redis"], var.redis.engine)
    error_message = "The engine is \"valkey\" or \"redis\"."
  }

  validation {
    condition     = var.redis == null ? true : startswith(var.redis.node_type, "cache.")
    error_message = "Give an ElastiCache node_type, such as cache.r7g.large."
  }

  validation {
    condition     = var.redis == null ? true : contains([1, 2, 3, 4, 5], var.redis.replicas)
    error_message = "Give 1 to 5 replicas: failover needs one."
  }
}

variable "force_destroy" {
  description = "Whether `terraform destroy` may delete a bucket that holds entries, and the signing key with no time to recover it."
  type        = bool
  default     = false
  nullable    = false
}

variable "tags" {
  description = "Tags for everything that the module makes."
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = alltrue([for key in keys(var.tags) : !startswith(lower(key), "aws:")])
    error_message = "AWS reserves the tags that begin with \"aws:\"."
  }
}
