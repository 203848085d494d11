package master

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
)

//go:embed cloud.yaml
var cloudManifests []byte

const (
	cloudSecret = "cloud-config"
	proxySecret = "nodeagent-proxy"
	cloudDir    = "/etc/cloud-config"
)

// cloudController returns the objects of the cloud's controller manager.
func (b *builder) cloudController() (objects []plan.Object) {
	c := b.Control.Controller
	if c.Controller == nil {
		return nil
	}
	if proxy := b.Proxy.Environment(); len(proxy) > 0 {
		objects = append(objects, secret(proxySecret, "Opaque", proxy))
	}
	for _, body := range bodies(cloudManifests) {
		switch body["kind"] {
		case "Role":
			for _, resource := range slices.Sorted(maps.Keys(c.Rights)) {
				body["rules"] = append(tree.Get[[]any](body, "rules"),
					tree.Tree{"apiGroups": []string{""}, "resources": []string{resource}, "verbs": c.Rights[resource]})
			}
		case "DaemonSet":
			b.cloudPod(tree.Branch(body, "spec", "template"))
		}
		objects = append(objects, plan.Own(body))
	}
	return objects
}

func (b *builder) cloudPod(pod tree.Tree) {
	c, file, proxy := b.Control.Controller, b.ControllerFile(), b.Proxy.Environment()
	container := tree.Items(pod, "spec", "containers")[0]
	port, _ := strconv.Atoi(plan.CloudControllerPort) // it is a number
	variable := func(name, value string) tree.Tree { return tree.Tree{"name": name, "value": value} }
	// Use loopback: the API's Service needs kube-proxy, and a load balancer does not route back to the caller.
	env := []tree.Tree{variable("KUBERNETES_SERVICE_HOST", loopback), variable("KUBERNETES_SERVICE_PORT", b.port())}
	if c.Program != "" {
		container["command"], env = []string{c.Program}, append(env, variable("PATH", c.Path))
	}
	if len(proxy) > 0 {
		container["envFrom"] = []tree.Tree{{"secretRef": tree.Tree{"name": proxySecret}}}
	}
	tree.Merge(container, tree.Tree{
		"image": c.Image, "args": b.cloudFlags(), "env": env,
		"livenessProbe": tree.Tree{
			"httpGet":             tree.Tree{"scheme": "HTTPS", "host": loopback, "port": port, "path": "/healthz"},
			"initialDelaySeconds": 60, "timeoutSeconds": 15, "failureThreshold": 6,
		},
	})
	var volumes, mounts []tree.Tree
	mount := func(at, kind string, source tree.Tree) {
		name := "file-" + strconv.Itoa(len(volumes))
		volumes = append(volumes, tree.Tree{"name": name, kind: source})
		mounts = append(mounts, tree.Tree{"name": name, "mountPath": at, "readOnly": true})
		container["volumeMounts"], tree.Branch(pod, "spec")["volumes"] = mounts, volumes
	}
	if file.Data != nil {
		mount(cloudDir, "secret", tree.Tree{"secretName": cloudSecret})
	}
	if c.Files != nil {
		for _, path := range slices.Compact(slices.Sorted(slices.Values(c.Files(file.Sections)))) {
			mount(path, "hostPath", tree.Tree{"path": path, "type": "File"})
		}
	}
	// The controller reads its file only at start-up, so a hash of the file in the pod forces a restart. Hashing the CA
	// key too stops anyone who can read the pod from guessing a password.
	sum := sha256.Sum256(fmt.Append(nil, b.Control.CA.Key.PEM, file.Data, proxy))
	tree.Set(pod, fmt.Sprintf("%.8x", sum), "metadata", "annotations", "nodeagent/configuration")
}

func (b *builder) cloudFlags() []string {
	c := b.Control.Controller
	flags := map[string]string{
		"cloud-provider": string(b.Cloud), "cluster-name": c.Cluster.Name,
		"cluster-cidr":           strings.Join(b.Network.Cluster.Strings(), ","),
		"configure-cloud-routes": strconv.FormatBool(c.Cluster.Routes),
		// The controller allocates no ranges, but older releases create no routes without this flag.
		"allocate-node-cidrs": strconv.FormatBool(c.Cluster.Routes),
		"leader-elect":        "true", "bind-address": loopback, "secure-port": plan.CloudControllerPort, "v": "2",
	}
	if file := b.ControllerFile(); file.Data != nil {
		flags["cloud-config"] = cloudDir + "/" + file.SecretKey
	}
	if c.Flags != nil {
		maps.Copy(flags, c.Flags(c.Cluster))
	}
	words := kube.Flags{}.Over(flags)
	for i, word := range words { // the kubelet would expand $(NAME)
		words[i] = strings.ReplaceAll(word, "$", "$$")
	}
	return words
}
