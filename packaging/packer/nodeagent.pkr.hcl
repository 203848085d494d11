# Bakes a Debian 12 image for masters and nodes. See docs/images.md.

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
  default = "v1.34.3"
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
  files = "/tmp/nodeagent"
}

source "googlecompute" "node" {
  project_id                = var.gce_project
  zone                      = var.gce_zone
  machine_type              = local.arm ? "t2a-standard-2" : "e2-standard-2"
  source_image_project_id   = ["debian-cloud"]
  source_image_family       = local.arm ? "debian-12-arm64" : "debian-12"
  image_name                = local.name
  image_family              = "nodeagent-${local.arch}"
  ssh_username              = "packer"
  ssh_clear_authorized_keys = true
}

source "amazon-ebs" "node" {
  region                    = var.aws_region
  instance_type             = local.arm ? "t4g.medium" : "t3.medium"
  ami_name                  = local.name
  ssh_username              = "admin"
  ssh_clear_authorized_keys = true

  source_ami_filter {
    owners      = ["136693071363"] # Debian
    most_recent = true
    filters = {
      name = "debian-12-${local.arch}-*"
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
    script           = "${path.root}/provision.sh"
    environment_vars = ["KUBERNETES_VERSION=${var.kubernetes_version}"]
    execute_command  = "sudo env {{ .Vars }} sh {{ .Path }} ${local.files} && rm -r ${local.files}"
  }
}
