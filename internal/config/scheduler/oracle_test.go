package scheduler

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	schedulerconfig "k8s.io/kube-scheduler/config/v1"
	"sigs.k8s.io/yaml"

	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
	"nodeagent/test/tools"
)

// realScorers is written out, so that a typo in the product's names shows.
var realScorers = strings.Fields(`TaintToleration NodeAffinity NodeResourcesFit PodTopologySpread
	InterPodAffinity NodeResourcesBalancedAllocation ImageLocality`)

// conversions returns each distinct conversion of a default, a sample or a lone rule.
func conversions(t *testing.T) map[string]tree.Tree {
	policies := samples(t)
	for version, policy := range releases(t) {
		policies[version] = Text{Data: encode(policy, "")}
		policies[version+" without zones"] = Text{Data: encode(withoutLast(policy), "")}
	}
	paths, _ := filepath.Glob("testdata/upgrades/*/input.json")
	for _, path := range paths {
		policies[path] = file(t, path)
	}
	for _, key := range listKeys {
		for _, name := range builtinNames(key) {
			policies[name] = Text{Data: encode(tree.Tree{key: []any{ruleNamed(key, name)}}, "")}
		}
	}
	distinct := map[string]tree.Tree{}
	for name, policy := range policies {
		config, problems := Convert(policy, false)
		if config == nil {
			t.Fatalf("%s: %s", name, said(problems))
		}
		distinct[string(yamltext.Marshal(config))] = config
	}
	return distinct
}

func TestTheRealSchedulerAcceptsEveryConversion(t *testing.T) {
	bin, err := tools.Kubernetes(t.Context(), tools.Current)
	if err != nil {
		tools.Skip(t, err.Error())
	}
	judge := func(config string) error {
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := tools.Run(t.Context(), filepath.Join(bin, "kube-scheduler"), "--config", path,
			"--master", "http://127.0.0.1:1", "--secure-port", "0", "--write-config-to", path+".out")
		return err
	}
	all := conversions(t)
	for config := range all {
		if err := judge(config); err != nil {
			t.Errorf("%v\n%s", err, config)
		}
	}
	t.Logf("%d distinct conversions", len(all))
	config, _ := Convert(samples(t)["default"], false)
	broken := strings.ReplaceAll(string(yamltext.Marshal(config)), taintToleration, "Absent")
	if err := judge(broken); !strings.Contains(fmt.Sprint(err), "does not exist") {
		t.Errorf("an unknown plugin gave %v", err)
	}
}

func TestWhatTheRealSchedulerLetsPass(t *testing.T) {
	for _, config := range conversions(t) {
		checkBlindSpots(t, config)
	}
}

// checkBlindSpots finds the faults that kube-scheduler starts with in silence.
func checkBlindSpots(t *testing.T, config tree.Tree) {
	t.Helper()
	var decoded schedulerconfig.KubeSchedulerConfiguration
	if err := yaml.UnmarshalStrict(yamltext.Marshal(config), &decoded); err != nil {
		t.Fatal(err)
	}
	for _, c := range decoded.Profiles[0].PluginConfig {
		checkArgs(t, c)
	}
	plugins := decoded.Profiles[0].Plugins
	if plugins == nil {
		return
	}
	if plugins.PreScore.Disabled != nil || plugins.MultiPoint.Disabled != nil || plugins.Filter.Disabled != nil {
		t.Errorf("more than scoring is disabled: %+v", plugins)
	}
	var names []string
	for _, p := range slices.Concat(plugins.MultiPoint.Enabled, plugins.Score.Disabled) {
		names = append(names, p.Name)
	}
	slices.Sort(names)
	if !slices.Equal(names, slices.Sorted(slices.Values(realScorers))) {
		t.Errorf("each scorer must be weighted or disabled, once: %v", names)
	}
	for _, p := range plugins.MultiPoint.Enabled {
		if *p.Weight < 1 {
			t.Errorf("%s has the weight %d", p.Name, *p.Weight)
		}
	}
}

func checkArgs(t *testing.T, c schedulerconfig.PluginConfig) {
	t.Helper()
	var affinity schedulerconfig.NodeAffinityArgs
	var spread schedulerconfig.PodTopologySpreadArgs
	args, known := map[string]any{
		"NodeAffinity": &affinity, "PodTopologySpread": &spread,
		"NodeResourcesFit": &schedulerconfig.NodeResourcesFitArgs{},
		"InterPodAffinity": &schedulerconfig.InterPodAffinityArgs{},
	}[c.Name]
	if err := yaml.UnmarshalStrict(c.Args.Raw, args); !known || err != nil {
		t.Fatalf("arguments of %s: %v", c.Name, err)
	}
	if spread.DefaultConstraints != nil {
		t.Errorf("a node without a label of %v would lose host spreading", spread.DefaultConstraints)
	}
	if affinity.AddedAffinity == nil {
		return
	}
	required := affinity.AddedAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if required != nil && len(required.NodeSelectorTerms) != 1 {
		t.Errorf("requirements became alternatives: %v", required)
	}
	for _, term := range affinity.AddedAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
		if term.Weight < 1 || term.Weight > 100 {
			t.Errorf("a preferred term has the weight %d", term.Weight)
		}
	}
}
