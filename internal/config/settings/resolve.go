package settings

import (
	"crypto/x509"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/config/apiserver"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/config/registry"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
)

// Input is what Resolve works from.
type Input struct {
	cloud.Input
	Steps step.Set
	// Version is the kubelet's version. If it is zero, KUBE_VERSION is used.
	Version kube.Version
	Now     time.Time
	// Offline says that there is no machine, so only the documents are checked.
	Offline bool
	// JoinedWith is the KUBELET_CERT that this node was given before. That certificate no longer has to be valid.
	JoinedWith *x509.Certificate
}

// Result is the result of Resolve. The settings are complete only if Problems has no error, and
// Unread and Missing are empty.
type Result struct {
	*Settings
	Problems problem.List
	// Unread lists items that the caller must fetch into the input before it calls Resolve again.
	Unread []cloud.Item
	// Missing lists required items that do not exist yet. The caller must wait for them.
	Missing []cloud.Item
	Origins []Origin
	// NamedFiles are those that the user tells a component to read.
	NamedFiles []NamedFile
	// Unknown lists the variables that have no effect, and that Problems does not mention.
	Unknown []problem.Place

	vars    kubeenv.Vars
	givenAt map[fieldKey]problem.Place
}

// NamedFile is a path, and the flag or field that names it.
type NamedFile struct {
	At       problem.Place
	By, Path string
}

// Origin is a resolved setting and where it came from.
type Origin struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Source string `json:"source"`
	Line   int    `json:"line,omitempty"`
}

const masked = "(secret)"

type resolver struct {
	Result
	in     Input
	traits cloud.Traits
	// role is Both if it is not known.
	role Role
	// partial is true if a document could not be read. That document may contain the missing settings.
	partial bool
	// givenSecret is true if a document or an attribute has a secret.
	givenSecret bool
	// pending holds the variables whose files have not been read.
	pending map[string]bool
	rows    map[string]Row
	// additions are each NAME+, by NAME, in the order of the layers.
	additions map[string][]kubeenv.Var
	usage     usage
	// registryAt is where each entry of REGISTRIES was last given.
	registryAt map[string]problem.Place

	// These are read by one row and used by a later rule.
	lateToken, cniVersion, cniPrefix       string
	clusterDNS, noFirewall, proxyDaemonSet bool
	controller, metrics, disks, autoscaler bool
	etcdCA, frontProxyCA, etcdClient       pki.Certs
	undiscovered                           *cloud.Item
	// unopened is the item with the sealed keys or the published CA, if it is needed and has not been read.
	unopened *cloud.Item
}

func newResolver(in Input) *resolver {
	settings := &Settings{
		Cloud:    in.Cloud,
		Metadata: in.Endpoint,
		Node: Node{
			Labels: map[string]string{}, Registries: map[string]registry.Registry{}, Sysctls: map[string]string{},
		},
		Flags: map[kube.Component]kube.Flags{},
		Overlays: map[kube.Component]tree.Tree{
			kube.Kubelet: {}, kube.Proxy: {}, kube.APIServer: {}, kube.ControllerManager: {}, kube.Scheduler: {},
		},
	}
	return &resolver{
		Result:     Result{Settings: settings, vars: kubeenv.Vars{}, givenAt: map[fieldKey]problem.Place{}},
		in:         in,
		traits:     clouds.Named(in.Cloud),
		pending:    map[string]bool{},
		additions:  map[string][]kubeenv.Var{},
		rows:       make(map[string]Row, 160),
		usage:      newUsage(),
		registryAt: map[string]problem.Place{},
		clusterDNS: true,
	}
}

func (r *resolver) index(table []Group) {
	for _, g := range table {
		for _, row := range g.Rows {
			r.rows[row.Name] = row
		}
	}
}

// Resolve reads every setting that the steps use, and finds every problem.
func Resolve(in Input) Result {
	r := newResolver(in)
	table := r.table()
	r.index(table)
	if r.loadDocuments() {
		r.loadCluster()
		r.findRole()
		r.loadKeys()
		r.loadMasterCerts()
		r.findVersion()
		table[0].Rows = r.sourceRows() // their steps depend on the documents
		for _, g := range table {
			r.readRows(g.Rows)
		}
		r.finish()
	}
	r.Problems = r.Problems.Sorted()
	return r.Result
}

// finish applies the rules that span several settings.
func (r *resolver) finish() {
	r.Instance.Hostname = strings.TrimSpace(r.in.Instance.Name)
	r.Raw = make(map[string]string, len(r.vars))
	for name, v := range r.vars {
		r.Raw[name] = v.Value
	}
	r.warnOfTypos()
	if r.in.Steps.Has(step.Params, step.Services) {
		r.findPodRange()
	}
	if r.in.Steps.Has(step.Release) {
		r.finishArchives()
	}
	if r.in.Steps.Has(step.Services) {
		r.Node.NoProxy = r.Node.NoProxy || r.proxyDaemonSet
		r.finishIdentity()
		r.finishCredentials()
		r.finishKeys()
		r.finishPins()
		r.finishFleet()
		r.finishNetwork()
		r.checkGates()
		r.finishRegistries()
		r.checkAmounts()
		r.checkPorts()
		r.checkAddresses()
		r.warnOfUnmet()
		if r.role != Nodes {
			r.finishEtcd()
			r.Problems = append(r.Problems, apiserver.Check(r.APIServer())...)
			r.finishSignIn()
			r.finishReplacement()
			r.finishController()
			r.finishCloudConfig()
			r.finishBuiltIn()
			r.finishScheduler()
		}
	}
	r.finishProxy()
	r.checkIssuers()
	r.discover()
}

func (r *resolver) uses(row Row) bool {
	steps := row.Steps
	if steps == nil {
		steps = step.Set{step.Services}
	}
	return r.in.Steps.Has(steps...) && (row.Role == Both || r.role == Both || row.Role == r.role)
}

func (r *resolver) readRows(rows []Row) {
	for _, row := range rows {
		if !r.uses(row) {
			continue
		}
		if row.Secret {
			r.loadFile(row.Name)
		}
		if row.Attribute != "" && !row.awaited && !r.plain(row.Name).Given() && !r.pending[row.Name] {
			r.loadItem(row.Name, cloud.Item{Kind: cloud.Attribute, Name: row.Attribute}, false)
		}
		r.readRow(row)
	}
}

func (r *resolver) readRow(row Row) {
	v := r.vars[row.Name]
	if !v.Given() {
		v = kubeenv.Var{Place: problem.Place{Source: "default", Name: row.Name}, Value: row.Default}
	}
	for _, part := range v.Each() {
		r.readPart(row, part)
	}
}

func (r *resolver) readPart(row Row, v kubeenv.Var) {
	origin := Origin{row.Name, v.Text(), v.Source, v.Line}
	if v.Nested() {
		origin.Value = "(document)"
	}
	if row.Secret || holdsSecret(origin.Value) {
		origin.Value = masked
	}
	r.Origins = append(r.Origins, origin)
	if v.Nested() && row.Type != Document {
		r.Problems.Errorf(v.Place,
			"the value is nested YAML, where %s belongs; if it is meant as text, put it in quotes",
			describeType(row.Type))
		return
	}
	r.report(v.Place, row.read(v))
}

func describeType(t Type) string {
	if t == List || t == Flags {
		return "a list of words"
	}
	return "one value"
}

// report turns an error, or each of those that it joins, into a problem.
func (r *resolver) report(at problem.Place, err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok { // only the top level is taken apart
		for _, one := range joined.Unwrap() {
			r.report(at, one)
		}
	} else if placed, ok := errors.AsType[problem.List](err); ok {
		r.Problems = append(r.Problems, placed...)
	} else if err != nil {
		r.Problems.Errorf(at, "%v", err)
	}
}

// given reports whether a variable has a value, or will have once its file is read.
func (r *resolver) given(name string) bool { return r.vars[name].Given() || r.pending[name] }

// at returns where a variable was set, or else where it should have been set.
func (r *resolver) at(name string) problem.Place {
	if v, ok := r.vars[name]; ok {
		return v.Place
	}
	return problem.Place{Source: r.in.Documents[len(r.in.Documents)-1].Source, Name: name}
}

// Place returns where a variable was given, for problems that later stages find.
func (r Result) Place(name string) problem.Place {
	if v, ok := r.vars[name]; ok {
		return v.Place
	}
	return problem.Place{Name: name}
}

// Given reports whether a variable is given, even if its step does not run.
func (r Result) Given(name string) bool { return r.vars[name].Given() || r.FromFile(name) }

// Secrets returns the values that must never be shown.
func (r Result) Secrets() []string {
	var values []string
	for _, group := range Table() {
		for _, row := range group.Rows {
			if v := r.vars[row.Name]; row.Secret && v.Given() && row.Type != Document {
				values = append(values, v.Text())
				if row.Type == List {
					values = append(values, v.Items()...)
				}
			}
		}
	}
	for _, entry := range r.Node.Registries {
		values = append(values, entry.Secrets()...)
	}
	for _, proxy := range []*url.URL{r.Proxy.HTTP, r.Proxy.HTTPS} {
		if proxy != nil {
			password, _ := proxy.User.Password()
			values = append(values, password)
		}
	}
	return slices.DeleteFunc(values, func(s string) bool { return s == "" })
}

// FromFile reports whether a secret was given as NAME_FILE.
func (r Result) FromFile(name string) bool { return r.vars[name+FileSuffix].Given() }

// require reports a variable that is not given.
func (r *resolver) require(name, why string) {
	switch {
	case r.given(name):
	case r.partial:
		r.Problems.Warnf(r.at(name), "missing, unless %s has it; %s", r.unreadVariable(), why)
	default:
		r.Problems.Errorf(r.at(name), "missing; %s", why)
	}
}

// item returns a value from outside the documents. If the value has not been fetched, item requests it.
func (r *resolver) item(item cloud.Item, required bool) ([]byte, bool) {
	data, read := r.in.Values[item]
	present := len(strings.TrimSpace(string(data))) > 0
	switch {
	case r.in.Offline:
	case !read && !slices.Contains(r.Unread, item):
		r.Unread = append(r.Unread, item)
	case read && !present && required:
		r.Missing = append(r.Missing, item)
	}
	return data, present
}

func (r *resolver) findVersion() {
	stated, err := supportedVersion(r.vars["KUBE_VERSION"].Text())
	switch {
	case r.in.Version.Minor != 0:
		r.Version = r.in.Version
	case err == nil:
		r.Version = stated
	default:
		r.Version = kube.Newest // the row reports a bad value
	}
}
