package node

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
)

const (
	cniTemplate = "/etc/containerd/cni-template.conflist"
	// allocatedRanges is filled in by containerd, from the Node's pod ranges.
	allocatedRanges = `[{{range $i, $r := .PodCIDRRanges}}{{if $i}}, {{end}}[{"subnet": "{{$r}}"}]{{end}}]`
)

// CNIPlugins are the binaries that the agent's own network needs.
func CNIPlugins() []string { return []string{"bridge", "host-local", "loopback", "portmap"} }

func (b *builder) podNetwork() {
	if !HasNetwork(b.Settings) {
		return
	}
	if len(b.Network.Pods) == 0 {
		text := strings.Replace(string(b.conflist("RANGES")), `"RANGES"`, allocatedRanges, 1)
		file := plan.Public(cniTemplate, []byte(text))
		file.Stale = []string{plan.AllocatedNetwork}
		b.plan.Add(file)
		return
	}
	var ranges [][]tree.Tree
	for _, p := range b.Network.Pods {
		ranges = append(ranges, []tree.Tree{{"subnet": p}})
	}
	b.plan.Add(plan.Public(plan.CNIDir+"/10-nodeagent.conflist", b.conflist(ranges)))
}

func (b *builder) conflist(ranges any) []byte {
	text, _ := json.MarshalIndent(tree.Tree{ // nothing in it can fail to encode
		"cniVersion": "0.4.0", // the newest that plugins before 1.0 read
		"name":       "pods",
		"plugins": []tree.Tree{
			{
				"type": "bridge", "bridge": plan.Bridge, "isDefaultGateway": true, "hairpinMode": true,
				"mtu":  cmp.Or(b.host.MTU, b.Instance.MTU, 1460),
				"ipam": tree.Tree{"type": "host-local", "ranges": ranges, "dataDir": plan.LeaseDir},
			},
			{"type": "portmap", "capabilities": tree.Tree{"portMappings": true}},
		},
	}, "", "  ")
	return append(text, '\n')
}

// RangesIn returns the pod ranges of a network that was made from the agent's template.
func RangesIn(conflist []byte) []string {
	var network struct {
		Plugins []struct {
			IPAM struct {
				Ranges  [][]struct{ Subnet string }
				DataDir string
			}
		}
	}
	if json.Unmarshal(conflist, &network) != nil || len(network.Plugins) == 0 {
		return nil
	}
	var subnets []string
	if ipam := network.Plugins[0].IPAM; ipam.DataDir == plan.LeaseDir {
		for _, r := range slices.Concat(ipam.Ranges...) {
			subnets = append(subnets, r.Subnet)
		}
	}
	return subnets
}

// firewall adds the rules, if there are any. The file replaces its table in
// one transaction, so loading it again adds nothing twice.
func (b *builder) firewall() bool {
	var chains string
	if HasNetwork(b.Settings) {
		chains += chain("nat", "postrouting", "srcnat", b.masquerade())
	}
	if b.Network.ConcealMetadata {
		rules := b.concealment()
		chains += chain("filter", "forward", "filter - 10", rules) + chain("filter", "input", "filter - 10", rules)
	}
	if chains != "" {
		const table = "table " + plan.FirewallTable
		b.plan.Add(plan.Public(plan.Firewall, []byte(table+"\ndelete "+table+"\n"+table+" {\n"+chains+"}\n")))
	}
	return chains != ""
}

func chain(kind, hook, priority string, rules []string) string {
	return fmt.Sprintf("  chain %s {\n    type %s hook %s priority %s;\n    %s\n  }\n",
		hook, kind, hook, priority, strings.Join(rules, "\n    "))
}

func family(addr netip.Addr) string {
	if addr.Is4() {
		return "ip"
	}
	return "ip6"
}

// PrivateRanges are those that a cloud's networks use.
func PrivateRanges() []string {
	return []string{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"}
}

// reservedRanges are those that kube-up exempted beside the private ones.
var reservedRanges = []string{
	"169.254.0.0/16", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24",
	"198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "240.0.0.0/4",
}

func (b *builder) masquerade() []string {
	n := b.Network
	exempt := slices.Concat(n.Cluster, n.Pods, n.MasterPods).Strings()
	if len(n.Cluster) == 0 { // other nodes' pods may be anywhere
		exempt = append(exempt, PrivateRanges()...)
	}
	for _, p := range n.NonMasquerade {
		if p.Bits() == 0 {
			exempt = slices.Concat(exempt, PrivateRanges(), reservedRanges)
		} else {
			exempt = append(exempt, p.String())
		}
	}
	var rules []string
	for _, text := range slices.Compact(slices.Sorted(slices.Values(append(exempt, "224.0.0.0/4", "ff00::/8")))) {
		rules = append(rules, family(netip.MustParsePrefix(text).Addr())+" daddr "+text+" return")
	}
	return append(rules, `iifname "`+plan.Bridge+`" oifname != "`+plan.Bridge+`" masquerade`)
}

// concealment blocks requests to the metadata service, except the host's own. GCE serves DNS at the same address.
func (b *builder) concealment() []string {
	rules := []string{`iifname "lo" return`}
	for _, addr := range clouds.MetadataAddresses() {
		rules = append(rules, fmt.Sprintf("%s daddr %s tcp dport != 53 reject with tcp reset", family(addr), addr))
	}
	addr := b.Metadata.Address.Addr().Unmap().WithZone("")
	if addr.IsValid() && !slices.Contains(clouds.MetadataAddresses(), addr) {
		rule := fmt.Sprintf("%s daddr %s tcp dport %d reject with tcp reset",
			family(addr), addr, b.Metadata.Address.Port())
		rules = append(rules, rule)
	}
	return rules
}
