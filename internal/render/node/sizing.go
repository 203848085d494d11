package node

import (
	"fmt"

	"nodeagent/internal/kube"
	"nodeagent/internal/text/tree"
)

const (
	defaultMaxPods = 110
	mebibyte       = 1 << 20
)

// size sets the number of pods and the reservations that follow from it.
func (b *builder) size(config, user tree.Tree) {
	fits := int64(1 << 30)
	for _, p := range b.Network.Pods {
		if spare := p.Addr().BitLen() - p.Bits(); spare < 30 {
			fits = min(fits, 1<<spare-3) // less the network, the bridge and broadcast
		}
	}
	pods := tree.Get[int64](user, "maxPods")
	if pods <= 0 {
		pods = min(defaultMaxPods, fits)
	} else if pods > fits {
		b.problems.Warnf(b.Place("MAX_PODS"),
			"%d pods are allowed, but the pod range has addresses for only %d", pods, fits)
	}
	config["maxPods"] = pods
	config["kubeReserved"] = tree.Tree{
		"cpu":    fmt.Sprintf("%dm", reservedMillicores(b.host.Cores)),
		"memory": fmt.Sprintf("%dMi", 255+11*pods),
	}
}

// reservedMillicores takes 6% of the first core, 1% of the second, 0.5% each of
// the next two and 0.25% of each further one.
func reservedMillicores(cores int) int {
	tenths := 600*min(cores, 1) + 100*min(max(cores-1, 0), 1) + 50*min(max(cores-2, 0), 2) + 25*max(cores-4, 0)
	return tenths / 10
}

// checkRoom refuses reservations that leave pods nothing.
func (b *builder) checkRoom(config tree.Tree) {
	if b.host.Cores == 0 { // there is no machine
		return
	}
	reserved := func(resource string) (sum float64) {
		for _, field := range []string{"kubeReserved", "systemReserved"} {
			amount, _ := kube.ParseQuantity(tree.Get[string](config, field, resource)) // absent, or checked before
			sum += amount
		}
		return sum
	}
	total := float64(b.host.Memory)
	threshold, _ := kube.ParseThreshold(tree.Get[string](config, "evictionHard", "memory.available"), total)
	blame := "MAX_PODS"
	if user := b.Overlays[kube.Kubelet]; user["kubeReserved"] != nil || user["systemReserved"] != nil {
		blame = "KUBELET_CONFIG"
	}
	if held := reserved("memory") + threshold; held >= total {
		b.problems.Errorf(b.Place(blame),
			"reservations and the eviction threshold take %.0f MiB of this machine's %.0f MiB, "+
				"which leaves pods nothing; "+
				"lower MAX_PODS (each pod reserves 11 MiB) or kubeReserved, or use a larger machine",
			held/mebibyte, total/mebibyte)
	}
	if held := reserved("cpu"); held >= float64(b.host.Cores) {
		b.problems.Errorf(b.Place("KUBELET_CONFIG"),
			"reservations take %g of this machine's %d cores, which leaves pods nothing; "+
				"lower kubeReserved or systemReserved", held, b.host.Cores)
	}
}
