package master

import (
	_ "embed"
	"encoding/json"
	"net"
	"slices"
	"strings"

	"nodeagent/internal/api"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/node"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/units"
)

const controllerConfig = plan.ConfigDir + "/controller.json"

// controller answers anyone on the network, so it runs as a user of its own, who cannot read the CA's key.
func (b *builder) controller() {
	if !b.RunsController() {
		return
	}
	text, _ := json.MarshalIndent(b.controllerSettings(), "", "  ") // nothing in it can fail to encode
	b.plan.Add(plan.Public(controllerConfig, append(text, '\n')))
	spec := pki.Spec{Name: plan.ControllerUser, Client: true}
	if len(b.Control.Identities) > 0 {
		spec.Hosts = b.namesForNodes()
	}
	own := b.issue(b.Control.CA, "controller", spec)
	units.Service{
		Name: "nodeagent-controller", Description: "Admit nodes, sign their serving certificates, and give them turns",
		Stage: plan.Control, Command: []string{b.host.Agent, "controller"},
		Probe: "http://" + net.JoinHostPort(loopback, plan.ControllerHealthPort) + "/healthz",
		Unit:  []string{"After=" + plan.APIServer, "ConditionFileIsExecutable=" + units.Literal(b.host.Agent)},
		Service: append(node.ProxyDirective(b.Proxy),
			"DynamicUser=yes", "CapabilityBoundingSet=", "Nice=5",
			"LoadCredential="+plan.ControllerConfigName+":"+controllerConfig,
			"LoadCredential="+plan.ControllerBundleName+":"+plan.CABundle,
			"LoadCredential="+plan.ControllerPairName+".crt:"+own.cert,
			"LoadCredential="+plan.ControllerPairName+".key:"+own.key),
	}.AddTo(b.plan)
}

func (b *builder) controllerSettings() plan.Controller {
	c := plan.Controller{
		Self: b.Name, Server: b.ownEndpoint(loopback), Authority: b.plan.Invariants.Authority,
		Identities: b.Control.Identities, SignsServing: b.Node.ServingCert,
		GivesTurns: b.Fleet.GivesTurns, Tokens: b.takesTokens(),
		Masters:     append([]string{b.Name}, b.Control.Etcd.Members...),
		ServerNames: slices.Compact(slices.Sorted(slices.Values(b.serverNames()))),
		Services:    b.Network.Services, Domain: b.Network.Domain,
	}
	if clouds.Named(b.Cloud).Identity != nil {
		c.Cloud, c.Metadata, c.MetadataURL = string(b.Cloud), b.Metadata.Address, b.Metadata.URL
	}
	return c
}

// takesTokens is false once a master with identities has no token at all. A KUBELET_CERT then stops working too.
func (b *builder) takesTokens() bool {
	c := b.Credentials
	return len(b.Control.Identities) == 0 || len(c.BootstrapTokens)+len(c.KubeletToken)+len(c.ProxyTokens) > 0
}

var (
	//go:embed controller.yaml
	controllerRights []byte
	//go:embed joins.yaml
	joinRights []byte
	//go:embed turns.yaml
	turnRights []byte
	//go:embed serving.yaml
	servingRights []byte
)

// controllerObjects give it the rights that its settings need, and no others.
func (b *builder) controllerObjects() (objects []plan.Object) {
	add := func(needed bool, manifests []byte, keptFor ...string) {
		for _, body := range bodies(manifests) {
			if len(keptFor) > 0 {
				tree.Set(body, strings.Join(keptFor, " "), "metadata", "annotations", plan.KeptForAnnotation)
			}
			if needed {
				objects = append(objects, plan.Own(body))
			}
		}
	}
	if b.RunsController() {
		add(true, controllerRights, plan.InstanceLabel, api.StagedLabel)
		add(b.Fleet.GivesTurns, turnRights, api.StagedLabel)
		add(len(b.Control.Identities) > 0, joinRights, plan.InstanceLabel)
		add(b.Node.ServingCert, servingRights)
	}
	return objects
}

// servingCert returns the files with which the master's own kubelet serves, if it is to be verified.
func (b *builder) servingCert() (cert, key string) {
	if !b.Node.ServingCert {
		return "", ""
	}
	hosts := []string{b.Name}
	for _, addr := range slices.Concat(node.Addresses(b.Settings, b.host), b.Instance.IPs) {
		hosts = append(hosts, addr.String())
	}
	own := b.issue(b.Control.CA, "kubelet-serving",
		pki.Spec{Name: kube.NodeUser + b.Name, Groups: []string{kube.NodeGroup}, Hosts: hosts})
	return own.cert, own.key
}

// kubeletAuthority returns the file that the API server verifies kubelets by, or "" if it is not to yet.
func (b *builder) kubeletAuthority() string {
	if !b.Node.ServingCert || !b.stored.verifiesKubelets() {
		return ""
	}
	b.plan.Add(plan.Public(plan.KubeletCA, b.Credentials.Bundle.PEM()))
	return plan.KubeletCA
}
