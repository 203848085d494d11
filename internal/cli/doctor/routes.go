package doctor

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/kube/records"
	"nodeagent/internal/plan"
)

// routeSample is how many other nodes are tried.
const routeSample = 20

// routes dials other nodes' bridges from this one's, as a pod's packet would go.
func (e *exam) routes(ctx context.Context, api *client.Client, self *corev1.Node) {
	if !e.st.Node.Master { // a kubelet may not list Nodes, but kube-proxy may
		proxy, err := client.Factory{Read: os.ReadFile}.Open(plan.ProxyKubeconfig)
		if err != nil {
			return
		}
		defer proxy.Close()
		api = proxy
	}
	others, err := api.Core.Nodes().List(ctx, metav1.ListOptions{Limit: routeSample})
	if err != nil {
		return // without the Nodes there is no route to try
	}
	missing := make([]string, len(others.Items))
	var group sync.WaitGroup
	for i := range others.Items {
		if other := &others.Items[i]; other.Name != self.Name && records.IsReady(other) {
			group.Go(func() { missing[i] = unrouted(ctx, self, other) })
		}
	}
	group.Wait()
	missing = slices.DeleteFunc(missing, func(s string) bool { return s == "" })
	if len(missing) > 0 {
		e.problem("routes", "route each Node's pod range to that node, and let the firewall pass pods' addresses; "+
			"or use a network add-on", "pods on this host cannot reach pods on %s", strings.Join(missing, ", "))
	}
}

// unrouted returns the other node's name and range if it answers at its own address but not from
// bridge to bridge. Otherwise it returns "".
func unrouted(ctx context.Context, self, other *corev1.Node) string {
	from, to := gateway(self), gateway(other)
	if !from.IsValid() || !to.IsValid() || len(other.Status.Addresses) == 0 ||
		!answers(ctx, nil, other.Status.Addresses[0].Address) {
		return ""
	}
	if !rootfs.FS("").Exists(plan.BridgeDevice) || answers(ctx, &net.TCPAddr{IP: from.AsSlice()}, to.String()) {
		return ""
	}
	return other.Name + " (" + records.Dependencies(other).PodRange[0] + ")"
}

// gateway returns the address of a node's bridge, if that is the agent's.
func gateway(n *corev1.Node) netip.Addr {
	pods, err := netip.ParsePrefix(append(records.Dependencies(n).PodRange, "")[0])
	if err != nil {
		return netip.Addr{}
	}
	return pods.Masked().Addr().Next()
}

func answers(ctx context.Context, from net.Addr, host string) bool {
	dialer := net.Dialer{LocalAddr: from, Timeout: 2 * time.Second}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(host, plan.KubeletPort))
	if err == nil {
		conn.Close()
	}
	return err == nil || errors.Is(err, syscall.ECONNREFUSED)
}
