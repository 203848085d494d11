package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/kube"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
)

// schemas holds the components that have a configuration file.
var schemas = map[kube.Component]kube.Schema{
	kube.Kubelet: kube.KubeletSchema, kube.Proxy: kube.ProxySchema, kube.Scheduler: kube.SchedulerSchema,
}

// ownedFields name files that the agent writes.
var ownedFields = []string{"authentication.x509.clientCAFile", "clientConnection.kubeconfig"}

// field reads a variable that stands for one field of a configuration file.
func (r *resolver) field(c kube.Component, name string, t Type) kind {
	return custom(t, func(v kubeenv.Var) error {
		_, err := schemas[c].SetField(r.Overlays[c], name, v.Text())
		return err
	})
}

func (r *resolver) readMaxPods(v kubeenv.Var) error {
	if _, err := parseInt(v.Text(), 1); err != nil {
		return err
	}
	return r.field(kube.Kubelet, "maxPods", Integer).read(v)
}

func (r *resolver) overlay(c kube.Component) kind {
	return custom(Document, func(v kubeenv.Var) error {
		overlay, err := r.document(v, schemas[c])
		r.tidy(v.Place, overlay)
		tree.Merge(r.Overlays[c], overlay)
		return err
	})
}

// document reads a variable that holds part of a configuration file.
func (r *resolver) document(v kubeenv.Var, schema kube.Schema) (tree.Tree, error) {
	all := tree.Tree{}
	roots, place, err := v.Document()
	for _, root := range roots {
		complain := func(line int, message string) { r.Problems.Errorf(place(line), "%s", message) }
		tree.Merge(all, schema.Decode(root, complain))
	}
	return all, err
}

// tidy takes out of an overlay what the agent owns, lacks or keeps elsewhere.
func (r *resolver) tidy(at problem.Place, overlay tree.Tree) {
	for _, field := range ownedFields {
		if tree.Delete(overlay, strings.Split(field, ".")...) {
			r.Problems.Warnf(at, "%s is left out, since the agent sets it", field)
		}
	}
	gates := tree.Get[tree.Tree](overlay, "featureGates")
	for _, name := range slices.Sorted(maps.Keys(gates)) {
		if keep, err := r.vetGate(at, name, gates[name] == true); !keep {
			delete(gates, name)
			r.report(at, err)
		}
	}
	for _, t := range tree.Items(overlay, "registerWithTaints") {
		taint := kube.Taint{
			Key: tree.Get[string](t, "key"), Value: tree.Get[string](t, "value"), Effect: tree.Get[string](t, "effect"),
		}
		r.report(at, taint.Check())
		r.Node.Taints = append(r.Node.Taints, taint)
	}
	delete(overlay, "registerWithTaints")
}

var (
	evictionSignals = []string{
		"memory.available", "allocatableMemory.available", "nodefs.available", "nodefs.inodesFree",
		"imagefs.available", "imagefs.inodesFree", "containerfs.available", "containerfs.inodesFree",
		"pid.available",
	}
	reservable = []string{"cpu", "memory", "ephemeral-storage", "pid"}
)

// checkAmounts checks the kubelet's maps of strings, which a schema cannot.
// Several variables may set each, so the one to blame is found by its text.
func (r *resolver) checkAmounts() {
	threshold := func(s string) (float64, error) { return kube.ParseThreshold(s, 1) }
	for _, m := range []struct {
		field string
		keys  []string
		parse func(string) (float64, error)
	}{
		{"evictionHard", evictionSignals, threshold}, {"evictionSoft", evictionSignals, threshold},
		{"kubeReserved", reservable, kube.ParseQuantity}, {"systemReserved", reservable, kube.ParseQuantity},
	} {
		amounts := tree.Get[tree.Tree](r.Overlays[kube.Kubelet], m.field)
		for _, key := range slices.Sorted(maps.Keys(amounts)) {
			value := tree.Get[string](amounts, key)
			if !slices.Contains(m.keys, key) {
				r.Problems.Errorf(r.kubeletSource(key), "%s has no key %.80q%s",
					m.field, key, problem.Suggest(key, m.keys))
			} else if _, err := m.parse(value); err != nil {
				r.Problems.Errorf(r.kubeletSource(value), "%s of %s: %v", key, m.field, err)
			}
		}
	}
}

func (r *resolver) kubeletSource(text string) problem.Place {
	for _, name := range []string{"KUBELET_TEST_ARGS", "KUBELET_ARGS", "EVICTION_HARD", "KUBELET_PORT"} {
		if strings.Contains(r.vars[name].Value, text) {
			return r.at(name)
		}
	}
	return r.at("KUBELET_CONFIG")
}

// maxTOML is small because the parser has no limit on nesting.
const maxTOML = 64 << 10

// containerdKeys are the top-level keys of containerd's configuration.
var containerdKeys = []string{
	"version", "root", "state", "temp", "plugin_dir", "grpc", "ttrpc", "debug", "metrics", "disabled_plugins",
	"required_plugins", "plugins", "oom_score", "cgroup", "proxy_plugins", "timeouts", "imports",
	"stream_processors",
}

func (r *resolver) readContainerd(v kubeenv.Var) error {
	config := tree.Tree{}
	if v.Nested() {
		config, _ = yamltext.Value(v.Node).(tree.Tree)
	} else if len(v.Value) > maxTOML {
		return errors.New("too large: the limit is 64 KiB")
	} else if err := toml.Unmarshal([]byte(v.Value), &config); err != nil {
		line := 0
		if fault, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ = fault.Position()
		}
		return problem.New(v.Within(line), "not valid TOML: %s", strings.TrimPrefix(err.Error(), "toml: "))
	}
	if tree.Any(config, func(_ string, depth int) bool { return depth > yamltext.MaxDepth }) {
		return fmt.Errorf("nested more than %d deep", yamltext.MaxDepth)
	}
	if _, err := toml.Marshal(config); err != nil || config == nil {
		return errors.New("must be TOML text, or a mapping that TOML can hold")
	}
	r.Node.Containerd = config
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(config)) {
		if !slices.Contains(containerdKeys, key) {
			errs = append(errs, fmt.Errorf("unknown field %.80q%s", key, problem.Suggest(key, containerdKeys)))
		}
	}
	if version, ok := config["version"]; ok && !slices.Contains([]any{2, 3, int64(2), int64(3)}, version) {
		errs = append(errs, errors.New("version must be 2 or 3, or left out"))
	}
	return errors.Join(errs...)
}
