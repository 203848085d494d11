// Package etcd bootstraps or joins the masters' etcd cluster, and backs it up, restores it and defragments it.
// It touches etcd's client and peer ports, etcd's data and backup directories, and etcd's own tools.
package etcd
