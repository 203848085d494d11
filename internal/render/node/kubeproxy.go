package node

import (
	"net"
	"strings"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
	"nodeagent/internal/units"
)

func (b *builder) kubeProxy(login kubeconfig.Config) {
	const file = plan.ConfigDir + "/kube-proxy-config.yaml"
	config := kube.ProxySchema.New()
	config["clientConnection"] = tree.Tree{"kubeconfig": plan.ProxyKubeconfig}
	config["hostnameOverride"] = b.Name
	if len(b.Network.Cluster) > 0 {
		config["clusterCIDR"] = strings.Join(b.Network.Cluster.Strings(), ",")
	}
	if addrs := Addresses(b.Settings, b.host); len(addrs) > 0 {
		config["bindAddress"] = addrs[0].String()
	}
	tree.Merge(config, b.Overlays[kube.Proxy])
	b.refuse(kube.Proxy, b.Version.CheckProxy(config))
	b.plan.Add(plan.Public(file, yamltext.Marshal(config)), plan.Secret(plan.ProxyKubeconfig, login.Text()))

	host, port, err := net.SplitHostPort(tree.Get[string](config, "healthzBindAddress"))
	if err != nil {
		host, port = tree.Get[string](config, "healthzBindAddress"), plan.ProxyHealthPort
	}
	units.Service{
		Name: "kube-proxy", Description: "Kubernetes Service proxy " + b.Version.Text, Stage: plan.Registered,
		Probe: probe(host, port, "/livez"),
		Command: append([]string{b.host.Programs["kube-proxy"]},
			b.Flags[kube.Proxy].Over(map[string]string{"config": file})...),
	}.AddTo(b.plan)
}
