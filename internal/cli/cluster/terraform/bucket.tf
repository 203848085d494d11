locals {
  # What is overwritten or deleted can be had back for a time. Snapshots are many and large, so theirs is shorter.
  days_kept = { etcd = 7, masters = 90, nodes = 90, pools = 90 }
}
