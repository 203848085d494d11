package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"nodeagent/internal/await"
	"nodeagent/internal/host/command"
	"nodeagent/internal/host/cri"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/node"
)

// RemovePods kills the containers that a stopped kubelet has left, and removes
// the rules and the bridge that served them. It returns what it could not do.
func RemovePods(ctx context.Context, log *zap.Logger, tools plan.Tools, kubeProxy string) []error {
	faults := []error{removeContainers(ctx, log, tools)}
	if kubeProxy != "" {
		_, err := command.Run(ctx, kubeProxy, "--cleanup")
		faults = append(faults, err)
	}
	if rootfs.FS("").Exists(plan.Firewall) {
		faults = append(faults, DropFirewall(ctx, tools.Nft), removeBridge())
	}
	faults = append(faults, unmountUnder("/run/netns/cni-")...)
	return slices.DeleteFunc(faults, func(err error) bool { return err == nil })
}

// ctr runs containerd's tool on the kubelet's namespace. Where tools are not known, it goes by the usual ones.
func ctr(ctx context.Context, tools plan.Tools, args ...string) (string, error) {
	where := []string{"--namespace", "k8s.io"}
	if tools.ContainerdSocket != "" {
		where = append(where, "--address", tools.ContainerdSocket)
	}
	return command.Run(ctx, cmp.Or(tools.Ctr, "ctr"), append(where, args...)...)
}

// removeContainers only kills the tasks, and lets containerd reap them: ctr's
// own delete waits for ever on the pipes of a pod's log.
func removeContainers(ctx context.Context, log *zap.Logger, tools plan.Tools) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	ctr := func(args ...string) ([]string, error) {
		out, err := ctr(ctx, tools, args...)
		return strings.Fields(out), err
	}
	return await.Wait{Log: log, What: "the pods to stop"}.Until(ctx, func(context.Context) error {
		tasks, err := ctr("tasks", "list", "--quiet")
		for _, id := range tasks {
			_, _ = ctr("tasks", "kill", "--all", "--signal", "KILL", id) // it may have ended meanwhile
		}
		if len(tasks) > 0 {
			return await.NotYet("%d containers run", len(tasks))
		}
		var containers []string
		if err == nil {
			containers, err = ctr("containers", "list", "--quiet")
		}
		if len(containers) > 0 {
			_, err = ctr(append([]string{"containers", "delete"}, containers...)...)
		}
		if err != nil {
			return await.Stop(err)
		}
		return nil
	})
}

// mountsUnder returns the mount points that start with prefix, the deepest first.
func mountsUnder(prefix string) []string {
	var points []string
	for line := range strings.Lines(text("/proc/self/mounts")) {
		field := append(strings.Fields(line), "", "")[1]
		point, err := strconv.Unquote(`"` + strings.ReplaceAll(field, `"`, `\"`) + `"`) // blanks are in octal
		if err == nil && strings.HasPrefix(point, prefix) {
			points = append(points, point)
		}
	}
	slices.Sort(points)
	slices.Reverse(points)
	return points
}

func unmountUnder(prefix string) []error {
	var faults []error
	for _, point := range mountsUnder(prefix) {
		err := syscall.Unmount(point, syscall.MNT_DETACH)
		if err != nil && slices.Contains(mountsUnder(prefix), point) {
			faults = append(faults, fmt.Errorf("unmounting %s: %w", point, err))
		}
	}
	return faults
}

// ClearKubeletDir removes the pods' directories and the kubelet's records. It
// deletes nothing while a volume is mounted there, whose data is not the node's.
func ClearKubeletDir() error {
	if faults := unmountUnder(plan.KubeletDir + "/"); len(faults) > 0 || len(mountsUnder(plan.KubeletDir+"/")) > 0 {
		return errors.Join(append(faults,
			errors.New("volumes are still mounted under "+plan.KubeletDir+", so nothing there is removed"))...)
	}
	const live = rootfs.FS("")
	for _, pattern := range []string{
		"pods", "pods-api", "*_state", "pod-resources", "device-plugins", "plugins_registry",
	} {
		paths, err := live.List(plan.KubeletDir, pattern)
		for _, path := range paths {
			err = errors.Join(err, os.RemoveAll(path))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// RangesInUse returns the allocated ranges from which pods get their addresses here.
func RangesInUse(root rootfs.FS) []string {
	conflist, _ := root.ReadFile(plan.AllocatedNetwork) // then there are none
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
	_, err := askKernel(unix.NETLINK_ROUTE, unix.RTM_DELLINK, unix.NLM_F_ACK,
		append(make([]byte, unix.SizeofIfInfomsg), attribute(unix.IFLA_IFNAME, plan.Bridge)...))
	if err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("removing the bridge %s: %w", plan.Bridge, err)
	}
	return nil
}
