package settings

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/text/problem"
)

const (
	// FileSuffix follows the name of a secret that is given in a file.
	FileSuffix      = "_FILE"
	urlVariable     = "KUBE_ENV_URL"
	secretsVariable = "KUBE_ENV_SECRETS_URL"
	pinnedSource    = "credentials kept by a rollback"
)

// loadDocuments merges the documents in order. It reports whether there is enough input to continue.
func (r *resolver) loadDocuments() bool {
	found := false
	for _, doc := range r.in.Documents {
		found = r.lay(doc.Source, doc.Data) // the instance's own comes last
	}
	if r.Problems.Err() != nil {
		return false
	}
	if !found {
		r.Missing = append(r.Missing, cloud.Item{Kind: cloud.Document})
		return false
	}
	if r.hasURL() && !r.loadURLs(urlVariable, &r.DocumentURLs) {
		return false
	}
	if r.given(secretsVariable) && !r.loadURLs(secretsVariable, &r.SecretURLs) {
		return false
	}
	r.lay(pinnedSource, r.in.Pinned)
	return r.Problems.Err() == nil
}

// AllURLs returns the URLs of the documents, in the order in which they are merged.
func (s *Settings) AllURLs() []*url.URL { return slices.Concat(s.DocumentURLs, s.SecretURLs) }

func (r *resolver) hasURL() bool { return r.given(urlVariable) || r.given(urlVariable+FileSuffix) }

// unreadVariable names the documents that an offline check has not read.
func (r *resolver) unreadVariable() string {
	if r.hasURL() {
		return urlVariable
	}
	return secretsVariable
}

// loadURLs merges the documents that a variable names, in order, on top of the others. Its row fills in urls.
func (r *resolver) loadURLs(variable string, urls *[]*url.URL) bool {
	if r.in.Offline {
		r.partial = true
		return true
	}
	// These are read again afterwards, as the documents may change them.
	r.readRows(r.sourceRows())
	if *urls == nil || r.Problems.Err() != nil || len(r.Unread)+len(r.Missing) > 0 {
		return false
	}
	var texts []cloud.Text
	for _, u := range *urls {
		data, _ := r.item(cloud.Item{Kind: cloud.URL, Name: u.String()}, true)
		text := cloud.Text{Source: variable, Data: data}
		if len(*urls) > 1 {
			text.Source = Shown(u)
		}
		texts = append(texts, text)
	}
	if len(r.Unread)+len(r.Missing) > 0 {
		return false
	}
	r.Origins, r.Proxy, r.DocumentURLs, r.SecretURLs = nil, Proxy{}, nil, nil
	for _, text := range texts {
		if !r.layFetched(variable, text) {
			return false
		}
	}
	return true
}

// layFetched merges a document that a variable has named. It may not change the variables that have led to it.
func (r *resolver) layFetched(variable string, text cloud.Text) bool {
	before := maps.Clone(r.vars)
	r.lay(text.Source, text.Data)
	for _, name := range slices.Compact([]string{urlVariable, variable}) {
		own, had := before[name]
		if next := r.vars[name]; next.Given() && next.Text() != own.Text() {
			parts := next.Each()
			last := parts[len(parts)-1]
			if last.Source != text.Source { // the instance has added to what this replaces
				last = parts[0]
			}
			r.Problems.Errorf(last.Place, "a document fetched from %s may not set %s itself", variable, name)
			return false
		}
		if had {
			r.vars[name] = own
		}
	}
	return true
}

func secretsURL(s string) (*url.URL, error) { return fileURL(s) }

func (r *resolver) proxySteps() step.Set {
	if r.hasURL() || r.given(secretsVariable) {
		return step.All()
	}
	return step.Set{step.Release, step.Services}
}

// loadMasterCerts reads the attribute in which later kube-ups kept the CA's key.
func (r *resolver) loadMasterCerts() {
	if r.role != Masters || !r.in.Steps.Has(step.Services) || r.given("CA_KEY") || r.given("CA_KEY"+FileSuffix) {
		return
	}
	item := cloud.Item{Kind: cloud.Attribute, Name: "kube-master-certs"}
	if data, ok := r.item(item, false); ok {
		r.lay(item.Name, data)
	}
}

// lay merges the kube-envs in data into the variables, and reports whether data contained any.
func (r *resolver) lay(source string, data []byte) bool {
	layers, err := kubeenv.Parse(source, data)
	r.report(problem.Place{Source: source}, err)
	for _, layer := range layers {
		r.rename(layer)
		if source != pinnedSource { // pinned values were counted when they were given
			r.dropOversized(layer)
			r.noteSecrets(layer)
		}
		r.takeAdditions(layer)
		for name, v := range layer {
			if source == pinnedSource { // pinned values already include their additions
				delete(r.additions, name)
			} else {
				r.warnOfLoss(name, v)
			}
			// A secret and its file are one setting, so each replaces the other.
			if base := strings.TrimSuffix(name, FileSuffix); r.rows[base].Secret {
				if base != name && v.Given() && layer[base].Given() {
					r.Problems.Errorf(v.Place, "%s is given too; keep one of the two", base)
				}
				delete(r.vars, base)
				delete(r.vars, base+FileSuffix)
			}
		}
		maps.Copy(r.vars, layer)
	}
	for name := range r.additions {
		r.combine(name)
	}
	return len(layers) > 0
}

// loadFile fills in a secret that is given as NAME_FILE.
func (r *resolver) loadFile(name string) {
	v := r.vars[name+FileSuffix]
	if !v.Given() {
		return
	}
	r.pending[name] = true
	path, err := absolutePath(v.Text())
	if err != nil { // the value is not shown, as it may be the secret itself
		r.Problems.Errorf(v.Place, "must be the absolute path of a file that holds the value")
		return
	}
	r.loadItem(name, cloud.Item{Kind: cloud.File, Name: path}, true)
}

// loadItem gives a variable the value of an attribute or a file, if that is there.
func (r *resolver) loadItem(name string, item cloud.Item, required bool) bool {
	data, ok := r.item(item, required)
	if !ok {
		return false
	}
	at := problem.Place{Source: item.Name, Name: name}
	if len(data) > kubeenv.MaxSize {
		r.Problems.Errorf(at, "%v", kubeenv.ErrTooLarge)
		return false
	}
	data, err := kubeenv.DecodeText(data)
	r.report(at, err)
	// The final newline that an editor adds is not part of the value.
	v := kubeenv.Var{Place: at, Value: strings.TrimSuffix(strings.TrimSuffix(string(data), "\n"), "\r")}
	if !r.fits(name, v) {
		return false
	}
	r.vars[name] = v
	r.combine(name)
	if item.Kind == cloud.Attribute {
		r.noteSecrets(kubeenv.Vars{name: r.vars[name]})
	}
	return true
}

// awaitRow reads a row from an item that must appear.
func (r *resolver) awaitRow(name string, item cloud.Item) {
	if r.loadItem(name, item, true) {
		r.readRow(r.rows[name])
	}
}

// Rename is a variable's old spelling.
type Rename struct{ Old, New string }

// Renames lists the old names that still work. Of two for one name, the first wins.
func Renames() []Rename {
	return []Rename{
		{"NUM_MINIONS", "NUM_NODES"},
		{"MINION_IP_RANGE", "NODE_IP_RANGE"},
		{"PORTAL_NET", "SERVICE_CLUSTER_IP_RANGE"},
		{"KUBERNETES_MASTER_IP", "KUBERNETES_MASTER_NAME"},
		{"KUBE_GCE_CLUSTER_CLASS_B", "CLUSTER_IP_RANGE"},
		{"KUBE_UUID", "KUBE_UID"},
		{"POLICY_PROVIDER", "NETWORK_POLICY_PROVIDER"},
		{"ENABLE_NODE_AUTOSCALER", "ENABLE_CLUSTER_AUTOSCALER"},
		{"TEST_ETCD_VERSION", "ETCD_VERSION"},
		{"KUBELET_CA_CERT", "CA_CERT_BUNDLE"},
		{"KUBELET_AUTH_CA_CERT", "CA_CERT_BUNDLE"},
		{"ENABLE_METADATA_PROXY", "ENABLE_METADATA_CONCEALMENT"},
		{"KUBE_FIREWALL_METADATA_SERVER", "ENABLE_METADATA_CONCEALMENT"},
		{"CNI_SHA1", "CNI_HASH"},
		{"APISERVER_TEST_LOG_LEVEL", "API_SERVER_TEST_LOG_LEVEL"},
	}
}

// superseded maps variables whose values cannot be carried over to what to use.
var superseded = map[string]string{
	"MASTER_HTPASSWD":                  "KUBE_BEARER_TOKEN, or the master's admin.kubeconfig",
	"ENABLE_DOCKER_REGISTRY_CACHE":     "DOCKER_REGISTRY_MIRROR_URL",
	"ENABLE_DEPLOYMENTS":               "RUNTIME_CONFIG",
	"ENABLE_HORIZONTAL_POD_AUTOSCALER": "RUNTIME_CONFIG",
	"ENABLE_EXPERIMENTAL_API":          "RUNTIME_CONFIG",
}

func (r *resolver) rename(layer kubeenv.Vars) {
	for _, name := range Renames() {
		old := layer[name.Old]
		if !old.Given() {
			continue
		}
		if layer[name.New].Given() {
			r.Problems.Warnf(old.Place, "ignored, since its new name %s is given too", name.New)
			continue
		}
		r.Problems.Warnf(old.Place, "an old name; write %s", name.New)
		if name.Old == "KUBE_GCE_CLUSTER_CLASS_B" && strings.Count(old.Text(), ".") == 1 {
			old.Value = old.Text() + ".0.0/16"
		}
		layer[name.New] = old
	}
	for _, name := range slices.Sorted(maps.Keys(superseded)) {
		if on, err := parseBool(layer[name].Text()); layer[name].Given() && (on || err != nil) {
			r.Problems.Warnf(layer[name].Place, "no longer has any effect; use %s", superseded[name])
		}
	}
}
