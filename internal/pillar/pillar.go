// Package pillar generates Salt's inputs, cluster-params.sls and the grains, as every version of
// configure-vm.sh did. It does no I/O.
package pillar

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/text/pattern"
	"nodeagent/internal/text/yamltext"
)

// Path is where the pillar goes.
const Path = "/srv/salt-overlay/pillar/cluster-params.sls"

// header keeps Salt from running a template that it finds in a value.
const header = "#!yaml\n"

// Input is what the pillar and the grains are made from.
type Input struct {
	// Vars holds every variable as it was written.
	Vars     map[string]string
	Cloud    cloud.Name
	Master   bool
	Hostname string
	// PodRange is empty if it is not known.
	PodRange string
}

// credentialHeader matches a MANIFEST_URL_HEADER that others must not read.
var credentialHeader = pattern.Lazy(`(?i)auth|token|key|secret|cookie`)

// Files returns the files of the step params.
func Files(in Input) []plan.File {
	params := plan.Public(Path, append([]byte(header), yamltext.Marshal(in.render(keys()))...))
	if credentialHeader().MatchString(in.Vars["MANIFEST_URL_HEADER"]) {
		params = plan.Secret(Path, params.Data)
	}
	local := yamltext.Ordered{
		{Key: "file_client", Value: "local"},
		{Key: "file_roots", Value: map[string]any{"base": []string{"/srv/salt"}}},
	}
	return plan.InStep(step.Params,
		params,
		plan.Public("/etc/salt/minion.d/grains.conf", yamltext.Marshal(map[string]any{"grains": in.render(grains())})),
		plan.Public("/etc/salt/minion.d/local.conf", yamltext.Marshal(local)),
	)
}

// Variables returns the names that the pillar and the grains read.
func Variables() []string {
	var names []string
	for _, k := range slices.Concat(keys(), grains()) {
		names = append(names, k.reads...)
	}
	return names
}

// key is one line. Its value is written if ok.
type key struct {
	name  string
	reads []string
	value func(in Input) (value any, ok bool)
}

func (in Input) render(table []key) yamltext.Ordered {
	var entries yamltext.Ordered
	for _, k := range table {
		value, ok := k.value(in)
		if text, isText := value.(string); isText {
			value = yamltext.Quoted(text)
		}
		if ok {
			entries = append(entries, yamltext.Entry{Key: k.name, Value: value})
		}
	}
	return entries
}

// has reports whether a variable is not empty, or is to be read from a file.
func (in Input) has(variable string) bool {
	return in.Vars[variable] != "" || in.Vars[variable+"_FILE"] != ""
}

// always is a key that is written even if its variable is absent. The variable
// is the key in upper case unless another is named.
func always(name string, variable ...string) key {
	return when(func(Input) bool { return true }, name, variable...)
}

// ifSet is a key that is written if its variable is not empty.
func ifSet(name string, variable ...string) key {
	k := always(name, variable...)
	return when(func(in Input) bool { return in.Vars[k.reads[0]] != "" }, name, variable...)
}

// ifGiven is a key that is written if the document has its variable at all.
func ifGiven(name string) key {
	return when(func(in Input) bool {
		_, ok := in.Vars[strings.ToUpper(name)]
		return ok
	}, name)
}

func when(condition func(Input) bool, name string, variable ...string) key {
	from := cmp.Or(append(variable, strings.ToUpper(name))...)
	return key{name, []string{from}, func(in Input) (any, bool) { return in.Vars[from], condition(in) }}
}

func numNodes(in Input) (any, bool) {
	n, err := strconv.Atoi(strings.TrimSpace(in.Vars["NUM_NODES"]))
	if err != nil { // the value is absent; a bad value was rejected earlier
		return nil, true
	}
	return n, true
}

func hostname(in Input) (any, bool) {
	short, _, _ := strings.Cut(in.Hostname, ".")
	return cmp.Or(in.Vars["ETCD_HOSTNAME"], short), true
}

var etcdTLS = []string{"ETCD_CA_KEY", "ETCD_CA_CERT", "ETCD_PEER_KEY", "ETCD_PEER_CERT"}

func etcdOverSSL(in Input) (any, bool) {
	return strconv.FormatBool(!slices.ContainsFunc(etcdTLS, func(name string) bool { return !in.has(name) })), true
}

func hasRegistry(in Input) bool {
	return in.Vars["ENABLE_CLUSTER_REGISTRY"] == "true" && in.has("CLUSTER_REGISTRY_DISK")
}

func hasAutoscaler(in Input) bool { return in.Vars["ENABLE_CLUSTER_AUTOSCALER"] == "true" }

var (
	byteSize   = pattern.Lazy(`^([0-9]+[A-Z]?)i?B$`)
	endsInUnit = pattern.Lazy(`[A-Z]$`)
)

// registrySize turns GCE's 200GB into Kubernetes' 200Gi.
func registrySize(in Input) (any, bool) {
	size := byteSize().ReplaceAllString(in.Vars["CLUSTER_REGISTRY_DISK_SIZE"], "$1")
	if endsInUnit().MatchString(size) {
		size += "i"
	}
	return size, hasRegistry(in)
}

func federations(in Input) (any, bool) {
	domains := in.Vars["FEDERATIONS_DOMAIN_MAP"]
	if domains == "" && in.has("FEDERATION_NAME") && in.has("DNS_ZONE_NAME") {
		domains = in.Vars["FEDERATION_NAME"] + "=" + in.Vars["DNS_ZONE_NAME"]
	}
	if in.Vars["FEDERATION"] != "true" || domains == "" {
		return "", true
	}
	return "- --federations=" + domains, true
}
