package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/problem"
)

// This file refuses the changes to a master that no rollback could undo, as
// nodes, pods and stored objects act on them in the meantime.

// ToForce ends a refusal that the operator may overrule.
const ToForce = "to apply it all the same, give FORCE_CHANGE a new word or run nodeagent boot --force"

func (s Situation) toForce() string {
	if s.Target.Cause == ByHand {
		return "to go back all the same, add --force"
	}
	return ToForce
}

// inForce returns the terms on which the cluster has been served, if it has been and the target may alter them.
func (s Situation) inForce() (plan.Invariants, bool) {
	store, recorded := s.Target.Plan.Datastore, plan.Invariants(s.Stored.ClusterIdentity().Invariants)
	switch {
	case s.Target.Plan.Invariants.Authority == "" || (s.Target.Cause != NewInput && s.Target.Cause != ByHand):
	case len(s.Data.Aside) > 0 || s.startsAfresh():
	case !s.Stored.HasData && !store.Shared && !s.restoring():
	case recorded.Authority != "":
		return recorded, true
	case s.Current != nil && s.Current.Plan != nil && len(s.State.Good) > 0:
		return s.Current.Plan.Invariants, s.Current.Plan.Invariants.Authority != "" && (s.Stored.HasData || s.State.Labels != nil)
	}
	return plan.Invariants{}, false
}

func (s Situation) checkTerms() error {
	was, ok := s.inForce()
	if !ok || s.Input == nil {
		return nil
	}
	now := s.Target.Plan.Invariants
	if err := s.checkServices(was.Services, now.Services); err != nil || s.Forced() {
		return err
	}
	var all problem.List
	object := func(variable, format string, args ...any) {
		all.Errorf(s.place(variable), "%s; %s", fmt.Sprintf(format, args...), s.toForce())
	}
	// A rollback is to a name that has been in use, so there checkNodes alone decides.
	if name := was.Names[0]; !kube.Covers(now.Names, name) && s.Target.Cause == NewInput {
		object("KUBERNETES_MASTER_NAME", "nodes dial %s, which would leave the API server's certificate; "+
			"keep it in MASTER_EXTRA_SANS until they have the new name", name)
	}
	if issuer := was.Issuers[0]; !slices.Contains(now.Issuers, issuer) {
		variable := "SERVICEACCOUNT_ISSUER"
		if !s.Input.Given(variable) && s.Input.Given("DNS_DOMAIN") {
			variable = "DNS_DOMAIN"
		}
		object(variable, "pods' tokens were issued by %s, and would be refused; "+
			"keep that in the list SERVICEACCOUNT_ISSUER until they have been renewed", issuer)
	}
	if len(was.AccountKeys) > 0 && !slices.Contains(now.AccountKeys, was.AccountKeys[0]) {
		object("SERVICEACCOUNT_VERIFY_KEYS", "this leaves out the key that has signed pods' tokens until now; "+
			"add that, or remove the variable, until they have been renewed")
	}
	// checkNodes asks whether they still need one.
	emptied := len(now.ProxyTokens) == 0 && (s.Input.Node.NoProxy || now.Identities)
	if len(was.ProxyTokens) > 0 && !overlap(was.ProxyTokens, now.ProxyTokens) && !emptied {
		object("KUBE_PROXY_TOKEN", "nodes' kube-proxy would be shut out, and their Service rules would freeze; "+
			"give a list of the new token and the old, move the nodes to the new, and then remove the old")
	}
	if outside := outside(was.Pods, now.Pods); outside != "" {
		object("CLUSTER_IP_RANGE", "nodes have been given parts of %s; the range may only grow", outside)
	}
	if was.EtcdAuthority != "" && now.EtcdAuthority != "" && was.EtcdAuthority != now.EtcdAuthority {
		object("ETCD_CA_CERT", "the other members of etcd would shut this one out; "+
			"give it to all masters together with ETCD_RESTORE and FORCE_CHANGE")
	}
	if len(was.EtcdServers) > 0 && len(now.EtcdServers) > 0 && !overlap(was.EtcdServers, now.EtcdServers) {
		object("ETCD_SERVERS", "none of these is in use, so they may hold no cluster; replace them one at a time")
	}
	for _, flag := range slices.Sorted(maps.Keys(changedFlags(was.Flags, now.Flags))) {
		all.Errorf(s.Input.FlagPlace(flag),
			"another --%s may hide the cluster's data or its keys from the API server; %s", flag, s.toForce())
	}
	return all.Err()
}

// checkServices cannot be overruled, as every Service and every pod's idea of the API server's address depend on it.
func (s Situation) checkServices(was, now []string) error {
	if len(now) >= len(was) && slices.Equal(now[:len(was)], was) {
		return nil
	}
	return problem.New(s.place("SERVICE_CLUSTER_IP_RANGE"),
		"the Services have addresses in %s, so that cannot become %s; "+
			"a range of the other family may follow it, and from Kubernetes 1.33 a ServiceCIDR object adds addresses",
		strings.Join(was, ","), strings.Join(now, ","))
}

// outside returns one of the old ranges that none of the new ones holds, or "".
func outside(was, now []string) string {
	for _, text := range was {
		old, _ := netip.ParsePrefix(text) // the controller manager reports a bad flag
		holds := func(text string) bool {
			p, _ := netip.ParsePrefix(text)
			return p.Contains(old.Addr()) && p.Bits() <= old.Bits()
		}
		if len(now) > 0 && !slices.ContainsFunc(now, holds) {
			return text
		}
	}
	return ""
}

func changedFlags(was, now map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, was)
	maps.Copy(all, now)
	maps.DeleteFunc(all, func(name, _ string) bool { return was[name] == now[name] })
	return all
}

// checkNodes refuses to take away what a node still relies on. Before its first
// generation a master has no API server to ask, and only checkTerms holds.
func (s Situation) checkNodes() error {
	was, ok := s.inForce()
	if !ok || s.Forced() || s.Current == nil {
		return nil
	}
	now := s.Target.Plan.Invariants
	gone := func(old, kept []string) []string {
		return slices.DeleteFunc(slices.Clone(old), func(one string) bool { return kube.Covers(kept, one) })
	}
	names, tokens := gone(was.Names, now.Names), gone(was.ProxyTokens, now.ProxyTokens)
	authorities := gone(was.Trusted, now.Trusted)
	tokensOnly := was.Identities && !now.Identities
	switch {
	case len(names)+len(tokens)+len(authorities) == 0 && was.Port == now.Port && was.Authority == now.Authority &&
		!tokensOnly:
		return nil
	case s.Nodes == nil:
		return AskNodes
	case s.Nodes.Err != nil:
		return fmt.Errorf("cannot tell whether the change would shut a node out: %w; %s", s.Nodes.Err, s.toForce())
	}
	for _, name := range slices.Sorted(maps.Keys(s.Nodes.NodeDependencies)) {
		r := s.Nodes.NodeDependencies[name]
		host, port, _ := net.SplitHostPort(r.Server)
		why := ""
		switch {
		case r.Server == "":
			why = "does not say what it relies on, as its agent is older or it has yet to boot"
		case kube.Covers(names, host) && !kube.Covers(now.Names, host), port == was.Port && port != now.Port:
			why = "still dials " + r.Server + "; give it the new KUBERNETES_MASTER_NAME first"
		case slices.Contains(tokens, r.ProxyToken):
			why = "still uses the KUBE_PROXY_TOKEN that would go; give it the new one, or JOIN_METHOD: identity, first"
		case tokensOnly && r.Identity:
			why = "joins by identity, and its kube-proxy would be shut out; keep NODE_IDENTITIES until it has tokens"
		case was.Authority != now.Authority && !slices.Contains(r.Trusted, now.Authority):
			why = "does not trust the new CA_CERT; give it that in CA_CERT_BUNDLE first"
		case slices.Contains(authorities, cmp.Or(r.Issuer, was.Authority)):
			why = "has a certificate from the authority that would go; replace the node first"
		default:
			continue
		}
		return fmt.Errorf("the change is not applied yet, since the node %s %s; %s", name, why, s.toForce())
	}
	return nil
}
