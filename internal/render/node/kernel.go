package node

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/plan"
)

func (b *builder) kernel() {
	modules := []string{"overlay", "br_netfilter", "nf_conntrack"}
	if b.Overlays[kube.Proxy]["mode"] == "ipvs" {
		modules = append(modules, "ip_vs", "ip_vs_rr", "ip_vs_wrr", "ip_vs_sh")
	}
	sysctls := b.sysctls()
	maps.DeleteFunc(sysctls, func(name, _ string) bool { return b.Node.Sysctls[name] != "" })
	b.plan.Add(
		plan.Public("/etc/modules-load.d/nodeagent.conf", []byte(strings.Join(modules, "\n")+"\n")),
		// Late in the order, since GCE's images turn forwarding off.
		plan.Public("/etc/sysctl.d/99-zz-nodeagent.conf", sysctlFile(sysctls)),
	)
	if len(b.Node.Sysctls) > 0 {
		b.plan.Add(plan.Public(plan.UserSysctls, sysctlFile(b.Node.Sysctls)))
	}
	maps.Copy(sysctls, b.Node.Sysctls)
	b.plan.Modules, b.plan.Sysctls = modules, sysctls
}

func sysctlFile(sysctls map[string]string) (text []byte) {
	for _, name := range plan.SysctlOrder(sysctls) {
		text = fmt.Appendf(text, "%s = %s\n", name, sysctls[name])
	}
	return text
}

// UserSysctls returns the names that SYSCTLS has given a plan.
func UserSysctls(p *plan.Plan) (names []string) {
	file, _ := p.File(plan.UserSysctls)
	for line := range strings.Lines(string(file.Data)) {
		names = append(names, strings.Fields(line)[0])
	}
	return names
}

func (b *builder) sysctls() map[string]string {
	sysctls := map[string]string{
		"net.ipv4.ip_forward":                 "1",
		"net.bridge.bridge-nf-call-iptables":  "1",
		"net.bridge.bridge-nf-call-ip6tables": "1",
	}
	for name, floor := range plan.SysctlFloors() {
		sysctls[name] = floor
		if plan.SysctlMet(name, b.host.Sysctls[name], floor) {
			sysctls[name] = b.host.Sysctls[name]
		}
	}
	if b.Overlays[kube.Kubelet]["protectKernelDefaults"] == true {
		maps.Copy(sysctls, plan.KubeletsSysctls())
	}
	n := b.Network
	if _, ok := slices.Concat(n.Cluster, n.Pods, n.Services).Like(netip.IPv6Unspecified()); ok {
		sysctls["net.ipv6.conf.all.forwarding"] = "1"
		b.keepAdvertisedRoutes(sysctls)
	}
	return sysctls
}

// keepAdvertisedRoutes keeps router advertisements working once forwarding is on. It skips pods'
// interfaces, where a pod could advertise a route. It also skips interfaces with accept_ra=0, where
// a network manager handles the advertisements.
func (b *builder) keepAdvertisedRoutes(sysctls map[string]string) {
	for name, value := range b.host.Sysctls {
		if strings.HasSuffix(name, ".accept_ra") && value != "0" {
			sysctls[name] = "2"
		}
	}
	if b.host.Sysctls == nil {
		for _, pattern := range plan.Uplinks() {
			sysctls["net.ipv6.conf."+pattern+".accept_ra"] = "2"
		}
	}
}
