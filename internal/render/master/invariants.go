package master

import (
	"slices"
	"strings"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
)

// dataFlags are the API server's that say where its data is. Those for its keys are not the user's to give.
var dataFlags = []string{"etcd-servers", "etcd-servers-overrides", "etcd-prefix"}

// terms returns the plan's, but for the keys, which are added as they are found. The user's flags count too.
func (b *builder) terms() plan.Invariants {
	t := plan.Invariants{
		Authority: pki.ID(b.Control.CA.Cert), Trusted: b.Credentials.Bundle.IDs(),
		Services: b.Network.Services.Strings(),
		Names:    append([]string{b.API.Host}, b.Control.ExtraNames...), Port: b.port(),
		Issuers: b.issuers(), EtcdServers: settings.Strings(b.Control.Etcd.Servers), Flags: map[string]string{},
		Identities: len(b.Control.Identities) > 0,
	}
	if b.Network.Allocate {
		t.Pods = b.Network.Cluster.Strings()
		if given, ok := b.Flags[kube.ControllerManager].Lookup("cluster-cidr"); ok {
			t.Pods = strings.Split(given, ",")
		}
	}
	for _, token := range b.Credentials.ProxyTokens {
		t.ProxyTokens = append(t.ProxyTokens, plan.TokenID(token))
	}
	if len(b.Control.Etcd.Members) > 0 {
		t.EtcdAuthority = pki.ID(b.Control.EtcdCA.Cert)
	}
	for _, flag := range b.Flags[kube.APIServer] {
		if slices.Contains(dataFlags, flag.Name) {
			t.Flags[flag.Name] = flag.Value
		}
	}
	return t
}

const issuerFlag = "service-account-issuer"

func (b *builder) issuers() []string {
	var flags []string
	for _, flag := range b.Flags[kube.APIServer] {
		if flag.Name == issuerFlag {
			flags = append(flags, flag.Value)
		}
	}
	switch {
	case len(flags) > 0:
		return flags
	case len(b.Control.Issuers) > 0:
		return b.Control.Issuers
	}
	return []string{"https://kubernetes.default.svc." + b.Network.Domain}
}

// furtherIssuers returns the flags of those that do not sign.
func (b *builder) furtherIssuers() []string {
	var words []string
	if _, replaced := b.Flags[kube.APIServer].Lookup(issuerFlag); !replaced {
		for _, issuer := range b.issuers()[1:] {
			words = append(words, "--"+issuerFlag+"="+issuer)
		}
	}
	return words
}

// EtcdPrefix returns what the API server's keys in etcd begin with.
func EtcdPrefix(s *settings.Settings) string {
	return s.Flags[kube.APIServer].Get("etcd-prefix", plan.Invariants{}.EtcdPrefix())
}
