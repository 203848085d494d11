# Bakes an image for masters and nodes. See docs/images.md.

variable "package" {
  type        = string
  description = "The path of nodeagent's .deb."

  validation {
    condition     = contains(["amd64.deb", "arm64.deb"], substr(var.package, -9, 9))
    error_message = "Give a .deb that make packages wrote, under its own name."
  }
}

variable "kubernetes_version" {
  type    = string
  default = "v1.37.2"
}

variable "os" {
  type    = string
  default = "debian-13"

  validation {
    condition     = contains(["debian-12", "debian-13", "ubuntu-24.04"], var.os)
    error_message = "Give debian-13, debian-12 or ubuntu-24.04."
  }
}

variable "provision" {
  type        = map(string)
  default     = {}
  description = "Further variables of provision.sh, such as CONTAINERD_SHA256."
}

variable "gce_project" {
  type    = string
  default = null
}

variable "gce_zone" {
  type    = string
  default = "us-central1-a"
}

variable "aws_region" {
  type    = string
  default = "us-east-1"
}

locals {
  arch  = substr(var.package, -9, 5)
  arm   = local.arch == "arm64"
  name  = "nodeagent-${replace(var.kubernetes_version, ".", "-")}-${local.arch}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  files = "/var/tmp/nodeagent"

  ubuntu = var.os == "ubuntu-24.04"
  debian = {
    project = "debian-cloud"
    family  = local.arm ? "${var.os}-arm64" : var.os
    owner   = "136693071363"
    ami     = "${var.os}-${local.arch}-*"
    user    = "admin"
  }
  canonical = {
    project = "ubuntu-os-cloud"
    family  = "ubuntu-2404-lts-${local.arch}"
    owner   = "099720109477"
    ami     = "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-${local.arch}-server-*"
    user    = "ubuntu"
  }
  base = local.ubuntu ? local.canonical : local.debian

  # People log in to EC2's VMs through it. Ubuntu's AMIs have it already.
  ssm_agent = local.ubuntu ? "" : "https://s3.amazonaws.com/ec2-downloads-windows/SSMAgent/latest/debian_${local.arch}/amazon-ssm-agent.deb"
}

source "googlecompute" "node" {
  project_id                = var.gce_project
  zone                      = var.gce_zone
  machine_type              = local.arm ? "t2a-standard-2" : "e2-standard-2"
  source_image_project_id   = [local.base.project]
  source_image_family       = local.base.family
  image_name                = local.name
  image_family              = "nodeagent-${local.arch}"
  ssh_username              = "packer"
  ssh_clear_authorized_keys = true
}

source "amazon-ebs" "node" {
  region                    = var.aws_region
  instance_type             = local.arm ? "t4g.medium" : "t3.medium"
  ami_name                  = local.name
  ssh_username              = local.base.user
  ssh_clear_authorized_keys = true

  source_ami_filter {
    owners      = [local.base.owner]
    most_recent = true
    filters = {
      name = local.base.ami
    }
  }
}

build {
  sources = ["source.googlecompute.node", "source.amazon-ebs.node"]

  provisioner "shell" {
    # cloud-init, where there is one, may still be setting up apt.
    inline = ["cloud-init status --wait 2>/dev/null || true", "mkdir ${local.files}"]
  }

  provisioner "file" {
    source      = var.package
    destination = "${local.files}/nodeagent.deb"
  }

  provisioner "shell" {
    script = "${path.root}/provision.sh"
    environment_vars = [
      for name, value in merge({
        KUBERNETES_VERSION = var.kubernetes_version
        SSM_AGENT_URL      = source.type == "amazon-ebs" ? local.ssm_agent : ""
      }, var.provision) : "${name}=${value}"
    ]
    execute_command = "sudo env {{ .Vars }} sh {{ .Path }} ${local.files} && rm -r ${local.files}"
  }
}
