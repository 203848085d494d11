package pods

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
	"nodeagent/test/isolated"
)

func TestClearingTheKubeletsDirectoryKeepsTheDataOfVolumes(t *testing.T) {
	if !isolated.Enter(t) {
		return
	}
	dir := t.TempDir()
	root := rootfs.FS(dir)
	const point = "/kubelet/pods/1/volumes/with space"
	err := errors.Join(root.WriteFile("/disk/data", nil, 0o600), root.WriteFile("/kubelet/config.yaml", nil, 0o600),
		root.WriteFile("/kubelet/cpu_manager_state", nil, 0o600),
		os.MkdirAll(dir+point, 0o700), os.Mkdir(dir+"/kubelet-other", 0o700),
		syscall.Mount(dir+"/disk", dir+point, "", syscall.MS_BIND, ""),
		syscall.Mount(dir+"/disk", dir+"/kubelet-other", "", syscall.MS_BIND, ""))
	if err := errors.Join(err, clearKubeletDir(dir+"/kubelet")); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{
		"/disk/data": true, "/kubelet-other/data": true, "/kubelet/config.yaml": true,
		"/kubelet/pods": false, "/kubelet/cpu_manager_state": false,
	} {
		if root.Exists(name) != want {
			t.Errorf("%s exists: %v", name, !want)
		}
	}
	if err := unmountUnder(dir); err != nil {
		t.Error(err)
	}
}

func TestTheBridgeIsRemovedIfItExists(t *testing.T) {
	if !isolated.Enter(t) {
		return
	}
	err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: plan.Bridge}})
	if err := errors.Join(err, removeBridge(), removeBridge()); err != nil {
		t.Fatal(err)
	}
	if _, err := netlink.LinkByName(plan.Bridge); err == nil {
		t.Error("the bridge is still there")
	}
}
