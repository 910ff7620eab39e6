variable "public_key" {
  description = "The text of PATH.pub, from `kcache keygen PATH`."
  type        = string
}

variable "role_arn" {
  description = "The IAM role of the hosts."
  type        = string
}
