package policy

import (
	"testing"

	"nodeagent/internal/plan"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
)

type invariants = plan.Invariants

func now(change func(*invariants)) edit {
	return func(s *Situation) { change(&s.Target.Plan.Invariants) }
}

func was(change func(*invariants)) edit {
	return func(s *Situation) { change(&s.Current.Plan.Invariants) }
}

func names(l string) func(*invariants)    { return func(i *invariants) { i.Names = list(l) } }
func tokens(l string) func(*invariants)   { return func(i *invariants) { i.ProxyTokens = list(l) } }
func pods(l string) func(*invariants)     { return func(i *invariants) { i.Pods = list(l) } }
func services(l string) func(*invariants) { return func(i *invariants) { i.Services = list(l) } }
func issuers(l string) func(*invariants)  { return func(i *invariants) { i.Issuers = list(l) } }
func trusted(l string) func(*invariants)  { return func(i *invariants) { i.Trusted = list(l) } }
func identities(i *invariants)            { i.Identities = true }

func TestWhenTheInvariantsApply(t *testing.T) {
	const refused = "the Services have addresses in 10.0.0.0/16"
	recorded := identity(state.ClusterIdentity{Invariants: state.Invariants(masterPlan().Invariants)})
	verdicts(t, with(onMaster, now(services("10.1.0.0/16"))),
		when("a new document", refused),
		when("forced", refused, forced),
		when("a rollback by hand", refused, cause(ByHand)),
		when("a repair", proceeds, cause(Drift)),
		when("invalid stored input", proceeds, cause(ByHand), func(s *Situation) { s.Input = nil }),
		when("a new VM with the old disk", refused, recorded, noCurrent, neverWorked),
		when("never worked", proceeds, neverWorked),
		when("no generation", proceeds, noCurrent),
		when("no stored plan", proceeds, noStoredPlan),
		when("a stored plan without invariants", proceeds, was(func(i *invariants) { i.Authority = "" })),
		when("a target without invariants", proceeds, now(func(i *invariants) { i.Authority = "" })),
		when("data, before the first join", refused, neverJoined),
		when("no data", proceeds, noData),
		when("no data, but other masters", refused, noData, severalMasters),
		when("no data, other masters, never joined", proceeds, noData, severalMasters, neverJoined),
		when("no data, but a restore", refused, noData, restoring),
		when("a new cluster", proceeds, unreadable, newCluster),
		when("another cluster's disk", proceeds, func(s *Situation) { s.Data.Aside = []master.Home{home} }),
	)
}

func TestEachInvariant(t *testing.T) {
	const lostToken = "kube-proxy would lose access"
	accountKeys := func(l string) func(*invariants) { return func(i *invariants) { i.AccountKeys = list(l) } }
	etcdCA := func(id string) func(*invariants) { return func(i *invariants) { i.EtcdAuthority = id } }
	servers := func(l string) func(*invariants) { return func(i *invariants) { i.EtcdServers = list(l) } }
	prefix := func(i *invariants) { i.Flags = map[string]string{"etcd-prefix": "/other"} }
	noProxy := func(s *Situation) { s.Input.Node.NoProxy = true }
	given := func(document string) edit {
		return func(s *Situation) { s.Input = new(SettingsOf(input(document), epoch)) }
	}
	verdicts(t, onMaster,
		when("a second Service range", proceeds, now(services("10.0.0.0/16 fd00::/108"))),
		when("one Service range fewer", "SERVICE_CLUSTER_IP_RANGE", was(services("10.0.0.0/16 fd00::/108"))),
		when("the name goes", "nodes connect to api.test", now(names("new.test"))),
		when("the name goes, forced", proceeds, now(names("new.test")), forced),
		when("the name goes in a rollback", proceeds, now(names("new.test")), cause(ByHand)),
		when("a wildcard covers the name", proceeds, now(names("new.test *.test"))),
		when("the issuer goes", "SERVICEACCOUNT_ISSUER: pods' tokens", now(issuers("issuer2"))),
		when("the domain sets the issuer", "DNS_DOMAIN: pods'", now(issuers("issuer2")), given("DNS_DOMAIN: a.test")),
		when("both are given", "SERVICEACCOUNT_ISSUER: pods'", now(issuers("issuer2")),
			given("DNS_DOMAIN: a.test\nSERVICEACCOUNT_ISSUER: https://a.test")),
		when("the issuer comes second", proceeds, now(issuers("issuer2 issuer1"))),
		when("the signing key goes", "leaves out the key", now(accountKeys("key2"))),
		when("the signing key comes second", proceeds, now(accountKeys("key2 key1"))),
		when("no key was recorded", proceeds, was(accountKeys(""))),
		when("the token is replaced", lostToken, now(tokens("t2")), now(identities)),
		when("the token is removed", lostToken, now(tokens(""))),
		when("a token is added", proceeds, now(tokens("t2 t1"))),
		when("the first token", proceeds, was(tokens(""))),
		when("identities replace the token", proceeds, now(tokens("")), now(identities)),
		when("no kube-proxy", proceeds, now(tokens("")), noProxy),
		when("the pod range grows", proceeds, now(pods("10.244.0.0/15"))),
		when("the pod range shrinks", "may only grow", now(pods("10.244.0.0/17"))),
		when("the pod range moves", "may only grow", now(pods("10.245.0.0/16"))),
		when("ranges are no longer allocated", proceeds, now(pods(""))),
		when("another etcd CA", "ETCD_CA_CERT", was(etcdCA("e1")), now(etcdCA("e2"))),
		when("the same etcd CA", proceeds, was(etcdCA("e1")), now(etcdCA("e1"))),
		when("the first etcd CA", proceeds, now(etcdCA("e2"))),
		when("no etcd CA any more", proceeds, was(etcdCA("e1"))),
		when("all etcd servers change", "one at a time", was(servers("a b")), now(servers("c d"))),
		when("one etcd server changes", proceeds, was(servers("a b")), now(servers("b c"))),
		when("the first etcd servers", proceeds, now(servers("a"))),
		when("no etcd servers any more", proceeds, was(servers("a"))),
		when("a storage flag is added", "changing --etcd-prefix", now(prefix)),
		when("a storage flag is removed", "changing --etcd-prefix", was(prefix)),
		when("a storage flag stays", proceeds, was(prefix), now(prefix)),
	)
}

func TestNothingIsRemovedThatANodeDependsOn(t *testing.T) {
	type needs = plan.Dependencies
	node := func(change func(*needs)) edit {
		return func(s *Situation) {
			d := nodePlan().Node.Dependencies
			change(&d)
			s.Nodes.NodeDependencies = map[string]needs{"n1": d}
		}
	}
	dials := func(server string) edit { return node(func(d *needs) { d.Server = server }) }
	oldName, oldToken, oldCA := was(names("api.test old.test")), was(tokens("t1 t0")), was(trusted("ca1 ca0"))
	newPort, byIdentity := now(func(i *invariants) { i.Port = "6443" }), node(func(d *needs) { d.Identity = true })
	newCA := now(func(i *invariants) { i.Authority, i.Trusted = "ca2", list("ca2 ca1") })
	verdicts(t, with(onMaster, dials("api.test:443")),
		when("nothing is removed", proceeds, unanswered),
		when("identities stay", proceeds, was(identities), now(identities), unanswered),
		when("not asked yet", asks(AskNodes), oldName, unanswered),
		when("forced", proceeds, oldName, unanswered, forced),
		when("a repair", proceeds, oldName, unanswered, cause(Drift)),
		when("a new VM", proceeds, newPort, unanswered, noCurrent,
			identity(state.ClusterIdentity{Invariants: state.Invariants(masterPlan().Invariants)})),
		when("no answer", "cannot tell whether", oldName, func(s *Situation) { s.Nodes.Err = errDown }),
		when("a node does not report", "n1 does not report its dependencies", oldName, dials("")),
		when("an unused name", proceeds, oldName),
		when("a name that no master has", proceeds, oldName, dials("lb.example:8443")),
		when("a name in use", "still connects to old.test:443", oldName, dials("old.test:443")),
		when("a wildcard that is not needed", proceeds, was(names("api.test *.test"))),
		when("a port in use", "still connects to api.test:443", newPort),
		when("a load balancer's port", proceeds, newPort, dials("api.test:8443")),
		when("a name and a token", asks(AskNodes), oldName, oldToken, unanswered),
		when("a name and a CA", asks(AskNodes), oldName, oldCA, unanswered),
		when("an unused token", proceeds, oldToken),
		when("a token in use", "still uses the KUBE_PROXY", oldToken, node(func(d *needs) { d.ProxyToken = "t0" })),
		when("unused identities", proceeds, was(identities)),
		when("identities in use", "joins by identity", was(identities), byIdentity),
		when("identities in use stay", proceeds, oldName, byIdentity),
		when("a new CA is not trusted", "does not trust the new CA_CERT", newCA),
		when("a new CA is trusted", proceeds, newCA, node(func(d *needs) { d.Trusted = list("ca1 ca2") })),
		when("an unused CA", proceeds, oldCA, node(func(d *needs) { d.Trusted = nil })),
		when("a CA in use", "replace the node first", oldCA, node(func(d *needs) { d.Issuer = "ca0" })),
		when("an unknown issuer is the signing CA", "replace the node first", now(trusted("ca2"))),
	)
}
