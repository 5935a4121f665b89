# An encrypted AMI with berth-agent in cloud-init's place. docs/reference/images.md says how to build it.

packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1.3"
    }
  }
}

variable "region" {
  type = string
}

variable "package" {
  type        = string
  description = "berth-agent's deb or rpm, for the architecture"
}

variable "architecture" {
  type    = string
  default = "amd64"

  validation {
    condition     = contains(["amd64", "arm64"], var.architecture)
    error_message = "The architecture is amd64 or arm64."
  }
}

variable "lock" {
  type        = string
  default     = ""
  description = "A berth.lock whose programs to bake in"
}

variable "source_ami" {
  type        = string
  default     = ""
  description = "The image to start from. Default: the latest Ubuntu 24.04"
}

variable "ssh_username" {
  type    = string
  default = "ubuntu"
}

variable "subnet_id" {
  type        = string
  default     = ""
  description = "A public subnet for the builder. Default: one in the default VPC"
}

variable "kms_key_id" {
  type        = string
  default     = ""
  description = "The key that encrypts the image. Default: the account's key for EBS"
}

locals {
  # In memory, so that the uploads stay out of the image.
  uploads = "/dev/shm/berth"
  files   = compact([var.package, var.lock])
}

source "amazon-ebs" "berth" {
  region        = var.region
  instance_type = var.architecture == "arm64" ? "t4g.small" : "t3.small"
  subnet_id     = var.subnet_id

  # A filter would apply to source_ami too, so there is one only without it.
  source_ami = var.source_ami
  dynamic "source_ami_filter" {
    for_each = var.source_ami == "" ? ["099720109477"] : [] # Canonical
    content {
      owners      = [source_ami_filter.value]
      most_recent = true
      filters = {
        name = "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-${var.architecture}-server-*"
      }
    }
  }

  ssh_username                              = var.ssh_username
  temporary_key_pair_type                   = "ed25519"
  associate_public_ip_address               = true
  temporary_security_group_source_public_ip = true

  # The first is for the builder, and the second for the image's instances.
  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }
  imds_support = "v2.0"

  ami_name     = "berth-${var.architecture}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  encrypt_boot = true
  kms_key_id   = var.kms_key_id
}

build {
  sources = ["source.amazon-ebs.berth"]

  provisioner "shell" {
    inline = ["mkdir ${local.uploads}"]
  }

  provisioner "file" {
    sources     = local.files
    destination = "${local.uploads}/"
  }

  # It comes last, for it removes the key by which Packer logs in.
  provisioner "shell" {
    script          = "${path.root}/provision.sh"
    remote_folder   = local.uploads
    execute_command = "sudo sh '{{ .Path }}' ${join(" ", [for file in local.files : "'${local.uploads}/${basename(file)}'"])}"
  }
}
