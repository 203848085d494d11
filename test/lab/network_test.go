package lab_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"nodeagent/test/fakecloud"
	"nodeagent/test/lab"
)

func (w *world) pod(name string, on *lab.Host) lab.Pod {
	return lab.Pod{Host: on, IP: w.field("pod/"+name, ".status.podIP")}
}

// fullSizePacketsArrive checks that two pods can exchange unfragmented packets of mtu bytes, and no larger ones.
func (w *world) fullSizePacketsArrive(a, b lab.Pod, mtu int) {
	w.t.Helper()
	for from, to := range map[lab.Pod]lab.Pod{a: b, b: a} {
		w.until(fmt.Sprintf("a packet of %d bytes from %s", mtu, from.Host.Name),
			func() error { return from.Send(to, mtu) })
		if err := from.Send(to, mtu+1); !errors.Is(err, syscall.EMSGSIZE) {
			w.t.Fatalf("a packet of %d bytes from %s: got %v, want EMSGSIZE", mtu+1, from.Host.Name, err)
		}
	}
}

// rebootsAtZero reboots a host, and checks that its clocks count from that moment.
func (w *world) rebootsAtZero(h *lab.Host) {
	w.t.Helper()
	began := time.Now()
	w.must(h.Reboot())
	for script, unit := range map[string]time.Duration{
		"cut -d' ' -f1 /proc/uptime":                    time.Second,
		"systemctl show -P UserspaceTimestampMonotonic": time.Microsecond,
	} {
		reading, err := strconv.ParseFloat(w.sh(h, script), 64)
		w.must(err)
		if up := time.Duration(reading * float64(unit)); up > time.Since(began) {
			w.t.Fatalf("%s gives %s, but the host started %s ago", script, up, time.Since(began))
		}
	}
}

// The agent starts before DHCP has answered. OpenStack's metadata has neither the address nor the MTU,
// so both must come from the interface.
func TestTheNetworkComesAfterSystemd(t *testing.T) {
	w := newWorld(t)
	w.master = w.up(lab.Spec{Name: "master", Cloud: fakecloud.OpenStack, UserData: w.docs.Master})
	const journal = "journalctl -b -o cat -u nodeagent"
	spec := lab.Spec{
		Name: "service", Cloud: fakecloud.OpenStack, UserData: w.docs.Node, Daemon: true, LateNetwork: true,
	}
	service := w.launch(spec)
	w.eventually(service, journal, lab.MetadataAddress, "network is unreachable")
	w.must(service.Lease())

	// With a config drive, the agent has its input before it has a route.
	spec.Name = "drive"
	drive := w.launch(spec)
	for name, text := range drive.Metadata.ConfigDrive() {
		w.must(drive.Write("/mnt/config/"+name, text))
	}
	w.rebootsAtZero(drive)
	w.eventually(drive, journal, lab.RouteWait)
	w.must(drive.Lease())

	for _, h := range []*lab.Host{service, drive} {
		w.healthy(h, generation(1))
		w.contains(w.sh(h, "ps -ww -o args= -C kubelet"), "--node-ip="+h.IP)
		w.equal("the fallbacks on "+h.Name, w.sh(h, journal+" | grep fallback || true"), "")
		w.ok(w.master.RunWebPod(h.Name, h.Name))
	}
	w.must(w.master.RouteAllocated(service, drive))
	w.fullSizePacketsArrive(w.pod("service", service), w.pod("drive", drive), 1442)

	// A fallback is logged once, however often the daemon converges.
	w.sh(drive, "rm /etc/os-release /usr/lib/os-release")
	for range 2 {
		w.sh(drive, "rm /etc/kubernetes/kubelet-config.yaml")
		w.eventually(drive, "test -e /etc/kubernetes/kubelet-config.yaml")
		w.healthy(drive)
	}
	logged := w.sh(drive, journal+" | grep fallback")
	w.contains(logged, "image name")
	w.equal("the number of fallbacks logged", strconv.Itoa(strings.Count(logged, "fallback")), "1")
}
