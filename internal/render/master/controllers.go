package master

import (
	"maps"
	"net"
	"strconv"
	"strings"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
	"nodeagent/internal/units"
)

// client returns the flags that the controller manager and the scheduler
// share, and the path of the component's kubeconfig.
func (b *builder) client(c kube.Component, serving leaf) (map[string]string, string) {
	path := plan.ConfigDir + "/" + string(c) + ".kubeconfig"
	b.plan.Add(plan.Secret(path, b.login(string(c), "system:"+string(c)).Text()))
	return map[string]string{
		"bind-address":              loopback,
		"tls-cert-file":             serving.cert,
		"tls-private-key-file":      serving.key,
		"client-ca-file":            plan.CABundle,
		"authentication-kubeconfig": path,
		"authorization-kubeconfig":  path,
		// The lookup would make it exit whenever it starts before the API server.
		"authentication-skip-lookup": "true",
	}, path
}

// oomLikeCriticalPod has the kernel kill a unit as late as the most critical pods when memory runs out.
const oomLikeCriticalPod = "OOMScoreAdjust=-997"

func (b *builder) addController(c kube.Component, description, port string, flags map[string]string) {
	service := units.Service{
		Name: string(c), Description: description + " " + b.Version.Text, Stage: plan.Control,
		Command: b.command(c, flags), Unit: []string{"After=" + plan.APIServer},
		Service: []string{oomLikeCriticalPod},
	}
	port = b.Flags[c].Get("secure-port", port)
	bind := b.Flags[c].Get("bind-address", loopback)
	if port != "0" && (bind == loopback || bind == "0.0.0.0" || bind == "::") {
		service.Probe = "https://" + net.JoinHostPort(loopback, port) + "/healthz"
	}
	service.AddTo(b.plan)
}

func (b *builder) controllerManager(serving leaf, accountKey string) {
	flags, login := b.client(kube.ControllerManager, serving)
	signer := b.addPair("ca", b.Control.CA)
	maps.Copy(flags, map[string]string{
		"kubeconfig":                       login,
		"cluster-name":                     b.Control.ClusterName,
		"root-ca-file":                     plan.CABundle,
		"service-account-private-key-file": accountKey,
		"use-service-account-credentials":  "true",
		"controllers":                      "*,bootstrapsigner,tokencleaner",
		"allocate-node-cidrs":              strconv.FormatBool(b.Network.Allocate),
		"cluster-cidr":                     strings.Join(b.Network.Cluster.Strings(), ","),
		"service-cluster-ip-range":         strings.Join(b.Network.Services.Strings(), ","),
		"profiling":                        "false",
		// A single master needs the election too. It makes the controller manager exit while nothing can be written.
		// If it kept running, it would miss the nodes' heartbeats, and take every pod out of its Services.
		"leader-elect": "true",
		// No controller runs until each has logged in, which takes seconds at the default of 20.
		"kube-api-qps": "100", "kube-api-burst": "200",
	})
	maps.Copy(flags, kube.SigningFlags(b.Flags[kube.ControllerManager], signer.cert, signer.key))
	if b.Node.ExternalCloud {
		flags["cloud-provider"] = "external"
	}
	b.addController(kube.ControllerManager, "Kubernetes controller manager", plan.ControllerManagerPort, flags)
}

func (b *builder) scheduler(serving leaf) {
	flags, login := b.client(kube.Scheduler, serving)
	config := kube.SchedulerSchema.New()
	config["enableProfiling"] = false
	// A single master needs no election, and after a restart it would have to wait for its own lease to expire.
	tree.Set(config, b.Control.Etcd.Shared(), "leaderElection", "leaderElect")
	tree.Merge(config, b.Control.Policy)
	overlayScheduler(config, b.Overlays[kube.Scheduler])
	delete(config, "featureGates") // the file has no such field, so they are flags
	tree.Set(config, login, "clientConnection", "kubeconfig")
	file := plan.Public(plan.ConfigDir+"/scheduler-config.yaml", yamltext.Marshal(config))
	if tree.Any(config, func(key string, _ int) bool { return key == "keyData" }) {
		file = plan.Secret(file.Path, file.Data)
	}
	b.plan.Add(file)
	flags["config"] = file.Path
	flags["profiling"] = "false" // The file decides, but security scanners read the flag.
	b.addController(kube.Scheduler, "Kubernetes scheduler", plan.SchedulerPort, flags)
}
