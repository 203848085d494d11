package doctor

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/config/containerd"
	"nodeagent/internal/host/command"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/systemd"
	"nodeagent/internal/node/health"
	"nodeagent/internal/node/status"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/node"
	"nodeagent/internal/state"
	"nodeagent/internal/text/pattern"
)

// kubeletConfig is what the checks need of the kubelet's file.
type kubeletConfig struct {
	CgroupDriver string `yaml:"cgroupDriver"`
	ProviderID   string `yaml:"providerID"`
}

func (e *exam) kubeletConfig() (config kubeletConfig) {
	data, _ := e.root.ReadFile(plan.KubeletConfig)
	_ = yaml.Unmarshal(data, &config) // the kubelet's unit reports a file that is missing or broken
	return config
}

func (e *exam) containerdConfig() containerd.Config {
	data, _ := e.root.ReadFile(plan.ContainerdConfig)
	config, _ := containerd.Parse(plan.ContainerdConfig, data) // containerd's unit reports a file that is broken
	return config
}

func (e *exam) plugins() {
	if e.st.Node.Want != state.Ready { // the user supplies the pod network
		return
	}
	dir := e.containerdConfig().CNIBinDir()
	present := func(name string) bool { return facts.Find(e.root, name, dir) != "" }
	missing := slices.DeleteFunc(node.CNIPlugins(), present)
	if len(missing) > 0 {
		e.problem("cni-plugins", "bake the CNI plugins into the image, or set CNI_BIN_DIR or CNI_STORAGE_URL_BASE",
			"the CNI plugins %s are missing from %s, so no pod can start", strings.Join(missing, ", "), dir)
	}
}

func (e *exam) cgroupDrivers(ctx context.Context) {
	config := e.containerdConfig()
	if e.root.Live() { // the dump includes what the file imports
		if dump, err := command.Run(ctx, "containerd", "config", "dump"); err == nil {
			config, _ = containerd.Parse(plan.ContainerdConfig, []byte(dump))
		}
	}
	theirs := cmp.Or(config.CgroupDriver(), "cgroupfs")
	kubelets := cmp.Or(e.kubeletConfig().CgroupDriver, "cgroupfs")
	if theirs != kubelets {
		e.problem("cgroup-driver", "run nodeagent boot, which undoes manual edits and merges containerd's drop-ins",
			"the cgroup drivers differ: the kubelet uses %s and containerd %s", kubelets, theirs)
	}
}

var overriding = pattern.Lazy(`(?m)^\s*(ExecStart\w*|Type|User|Restart|Condition\w+|Assert\w+)\s*=`)

func (e *exam) dropIns(ctx context.Context) {
	for _, name := range e.checker.Names() {
		// A systemd that does not answer is reported by units.
		paths, _ := systemd.Property[[]string](ctx, e.checker.Systemd, name, "Unit", "DropInPaths")
		onDisk, _ := e.root.List(path.Join(plan.UnitDir, name+".d"), "*.conf") // these apply after the next reload
		for _, file := range slices.Compact(slices.Sorted(slices.Values(append(paths, onDisk...)))) {
			text, _ := e.root.ReadFile(file)
			if _, owned := e.st.Files[file]; !owned && name != plan.Containerd && overriding().Match(text) {
				report := e.warning
				if strings.Contains(string(text), "ExecStart=") {
					report = e.problem
				}
				report("drop-in", "remove it and run systemctl daemon-reload; give flags in the kube-env",
					"the drop-in %s, which the agent did not write, overrides %s of %s",
					file, overriding().FindSubmatch(text)[1], name)
			}
		}
	}
}

// units comes last, as what it finds is often the effect of another finding.
func (e *exam) units(ctx context.Context) error {
	report, err := e.checker.Check(ctx, e.checker.Healthy())
	if err != nil {
		return err
	}
	cutOff := e.found("token", "csr", "wrong-ca", "master-name", "master-port", "master-certificate")
	for _, u := range report.Units {
		fix := "run nodeagent boot to start it; journalctl -u " + u.Name + " shows more"
		switch {
		case !u.Running && u.Name == plan.Containerd:
			e.problem("containerd", fix,
				"containerd is down (%s), so no pod can start: %s", u.State, systemd.LastError(ctx, u.Name))
		case cutOff && (u.Name == plan.Kubelet || u.Name == plan.Proxy): // another finding has the cause
		case !u.Running || u.KeepsCrashing():
			e.problem("unit", fix,
				"%s is %s, after %d restarts: %s", u.Name, u.State, u.Restarts, systemd.LastError(ctx, u.Name))
		}
	}
	if lack := report.Lacks(e.checker.Healthy()); lack != nil && e.diagnosis().OK {
		e.problem("health", "see journalctl -u kubelet, and nodeagent status", "%v", lack)
	}
	probes := status.ReadProbes(e.root)
	if fault := probes[health.PodStarts]; fault != "" && e.diagnosis().OK {
		e.problem("pod", "check PAUSE_IMAGE and CNI_BIN_DIR; journalctl -u containerd shows more", "%s", fault)
	}
	if fault := probes[health.NamesServed]; fault != "" {
		e.problem("master-certificate", "remove the flags that give the API server another certificate", "%s", fault)
	}
	if fault := probes[health.LogsServed]; fault != "" {
		e.warning("logs", "approve the kubelet's serving certificate request, or remove serverTLSBootstrap",
			"%s", fault)
	}
	return nil
}
