package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"nodeagent/internal/command"
	"nodeagent/internal/plan"
	"nodeagent/internal/rootfs"
)

const kubeletDir = "/var/lib/kubelet"

// RemovePods kills the containers that a stopped kubelet has left, and removes
// the rules and the bridge that served them. It returns what it could not do.
func RemovePods(ctx context.Context, kubeProxy string) []error {
	var faults []error
	run := func(args ...string) string {
		out, err := command.Run(ctx, args[0], args[1:]...)
		if err != nil {
			faults = append(faults, err)
		}
		return out
	}
	for _, kind := range [][]string{{"tasks", "delete", "--force"}, {"containers", "delete"}} {
		ctr := []string{"ctr", "--namespace", "k8s.io"}
		for id := range strings.FieldsSeq(run(append(ctr, kind[0], "list", "--quiet")...)) {
			// containerd may have reaped it meanwhile.
			_, _ = command.Run(ctx, ctr[0], slices.Concat(ctr[1:], kind, []string{id})...)
		}
	}
	if left := run("ctr", "--namespace", "k8s.io", "tasks", "list", "--quiet"); left != "" {
		faults = append(faults, fmt.Errorf("%d containers still run", len(strings.Fields(left))))
	}
	if kubeProxy != "" {
		run(kubeProxy, "--cleanup")
	}
	const live = rootfs.FS("")
	if live.Exists(plan.Firewall) {
		run("nft", "add table "+plan.FirewallTable+"; delete table "+plan.FirewallTable)
		if live.Exists("/sys/class/net/cni0") {
			run("ip", "link", "delete", "cni0")
		}
	}
	return append(faults, unmountUnder("/run/netns/cni-")...)
}

// mountsUnder returns the mount points that start with prefix, the deepest first.
func mountsUnder(prefix string) []string {
	var points []string
	for line := range strings.Lines(text("", "/proc/self/mounts")) {
		point, err := strconv.Unquote(`"` + strings.ReplaceAll(append(strings.Fields(line), "", "")[1], `"`, `\"`) + `"`) // blanks are in octal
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
		if err := syscall.Unmount(point, syscall.MNT_DETACH); err != nil && slices.Contains(mountsUnder(prefix), point) {
			faults = append(faults, fmt.Errorf("unmounting %s: %w", point, err))
		}
	}
	return faults
}

// ClearKubeletDir removes the pods' directories and the kubelet's records. It
// deletes nothing while a volume is mounted there, whose data is not the node's.
func ClearKubeletDir() error {
	if faults := unmountUnder(kubeletDir + "/"); len(faults) > 0 || len(mountsUnder(kubeletDir+"/")) > 0 {
		return errors.Join(append(faults, errors.New("volumes are still mounted under "+kubeletDir+", so nothing there is removed"))...)
	}
	const live = rootfs.FS("")
	for _, pattern := range []string{"pods", "*_state", "pod-resources", "device-plugins", "plugins_registry"} {
		paths, err := live.List(kubeletDir, pattern)
		for _, path := range paths {
			err = errors.Join(err, os.RemoveAll(path))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
