// Package pods removes what pods leave on a host, for a reset or a change of the pod range. It touches containerd,
// the pods' bridge, firewall rules and mounts, and the kubelet's directory.
package pods

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"
	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/host/command"
	"nodeagent/internal/host/cri"
	"nodeagent/internal/host/ctr"
	"nodeagent/internal/host/firewall"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/node"
)

// Remove kills the containers that a stopped kubelet has left, and removes
// the rules and the bridge that served them. It returns an error for each step that failed.
func Remove(ctx context.Context, log *zap.Logger, tools plan.Tools, kubeProxy string) []error {
	faults := []error{removeContainers(ctx, log, tools)}
	if kubeProxy != "" {
		_, err := command.Run(ctx, kubeProxy, "--cleanup")
		faults = append(faults, err)
	}
	if rootfs.FS("").Exists(plan.Firewall) {
		faults = append(faults, firewall.Drop(), removeBridge())
	}
	faults = append(faults, unmountUnder("/run/netns/cni-"))
	return slices.DeleteFunc(faults, func(err error) bool { return err == nil })
}

// removeContainers only kills the tasks, and lets containerd reap them: ctr's
// own delete waits for ever on the pipes of a pod's log.
func removeContainers(ctx context.Context, log *zap.Logger, tools plan.Tools) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	run := func(args ...string) ([]string, error) {
		out, err := ctr.Run(ctx, tools, args...)
		return strings.Fields(out), err
	}
	return await.Wait{Log: log, What: "the pods to stop"}.Until(ctx, func(context.Context) error {
		tasks, err := run("tasks", "list", "--quiet")
		for _, id := range tasks {
			_, _ = run("tasks", "kill", "--all", "--signal", "KILL", id) // it may have ended meanwhile
		}
		if len(tasks) > 0 {
			return await.NotYet("%d containers run", len(tasks))
		}
		var containers []string
		if err == nil {
			containers, err = run("containers", "list", "--quiet")
		}
		if len(containers) > 0 {
			_, err = run(append([]string{"containers", "delete"}, containers...)...)
		}
		if err != nil {
			return await.Stop(err)
		}
		return nil
	})
}

// mountsUnder returns the mount points that start with prefix, the deepest first.
func mountsUnder(prefix string) ([]string, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !strings.HasPrefix(m.Mountpoint, prefix), false
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the mounts: %w", err)
	}
	var points []string
	for _, m := range mounts {
		points = append(points, m.Mountpoint)
	}
	slices.Sort(points)
	slices.Reverse(points)
	return points, nil
}

// unmountUnder returns nil only if no mount point starts with prefix afterwards.
func unmountUnder(prefix string) error {
	points, err := mountsUnder(prefix)
	if err != nil {
		return err
	}
	failures := map[string]error{} // a failure counts only if the mount remains: propagation can remove it first
	for _, point := range points {
		failures[point] = syscall.Unmount(point, syscall.MNT_DETACH)
	}
	points, err = mountsUnder(prefix)
	for _, point := range points {
		cause := cmp.Or(failures[point], errors.New("it was mounted again"))
		err = errors.Join(err, fmt.Errorf("cannot unmount %s: %w", point, cause))
	}
	return err
}

// ClearKubeletDir removes the pods' directories and the kubelet's state files.
// It deletes nothing while a volume is mounted there, because a volume's data does not belong to the node.
func ClearKubeletDir() error { return clearKubeletDir(plan.KubeletDir) }

func clearKubeletDir(dir string) error {
	if err := unmountUnder(dir + "/"); err != nil {
		return fmt.Errorf("volumes are still mounted under %s, so nothing there is removed: %w", dir, err)
	}
	const live = rootfs.FS("")
	for _, pattern := range []string{
		"pods", "pods-api", "*_state", "pod-resources", "device-plugins", "plugins_registry",
	} {
		paths, err := live.List(dir, pattern)
		for _, path := range paths {
			err = errors.Join(err, os.RemoveAll(path))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// RangesInUse returns the allocated ranges from which this host's pods get their addresses.
func RangesInUse(root rootfs.FS) []string {
	conflist, _ := root.ReadFile(plan.AllocatedNetwork) // without the file, no range is in use
	return node.RangesIn(conflist)
}

// Renumber stops the pods that have an address, and removes the bridge and the leases of their range.
func Renumber(ctx context.Context, socket string) error {
	if err := cri.Runtime(socket).StopAddressed(ctx); err != nil {
		return fmt.Errorf("stopping the pods of the old range: %w", err)
	}
	return errors.Join(removeBridge(), os.RemoveAll(plan.LeaseDir))
}

func removeBridge() error {
	bridge, err := netlink.LinkByName(plan.Bridge)
	if _, absent := errors.AsType[netlink.LinkNotFoundError](err); absent {
		return nil
	}
	if err == nil {
		err = netlink.LinkDel(bridge)
	}
	if err != nil {
		return fmt.Errorf("cannot remove the bridge %s: %w", plan.Bridge, err)
	}
	return nil
}
