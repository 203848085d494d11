output "kubeconfig_command" {
  description = "Run this here for admin.kubeconfig, an administrator's login that lasts a day."
  value = join(" ", [
    "(umask 077; nodeagent cluster admin master.kube-env --lifetime 24h",
    "--server ${local.admin_endpoint} > admin.kubeconfig)",
  ])
}

output "backups" {
  description = "Where etcd's snapshots are."
  value       = "${local.bucket_url}/etcd"
}
