package lab_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"nodeagent/internal/plan"
	"nodeagent/test/lab"
)

// This file has the cluster to which the tables of edits are applied, and the workloads by which they are judged.

const (
	privateRegistry = "registry.test"
	privateImage    = privateRegistry + "/busybox:1"
	storePort       = "30080"
	storeOnLoopback = "http://127.0.0.1:" + storePort + "/"

	// The limit lets two nodes change at once, so only the canary's checks keep a bad edit on one host.
	editedNodes = `NODE_POOL: web
ROLLOUT_MAX_UNAVAILABLE: 2
ROLLOUT_SOAK: 20s
MAX_PODS: 12
REGISTRIES: {` + privateRegistry + `: {username: clerk, password: first}}
HEALTH_CHECK_URLS: ['` + storeOnLoopback + `']
`
	editedMaster = lab.WithDNS + `ENABLE_CLOUD_CONTROLLER: true
CLOUD_CONTROLLER_IMAGE: lab.test/cloud-controller:1
NODE_TAGS: lab
`
)

// app returns a Deployment of shell scripts, spread evenly over the nodes. pod and container are further fields.
func app(name string, replicas int, script, pod, container string) string {
	return fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, labels: {app: %[1]s}}, spec: {
 replicas: %[2]d, selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {
  terminationGracePeriodSeconds: 1, %[5]s
  topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: DoNotSchedule,
   nodeTaintsPolicy: Ignore, matchLabelKeys: [pod-template-hash], labelSelector: {matchLabels: {app: %[1]s}}}],
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
   {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]}]}}},
  containers: [{name: app, image: '%[3]s', imagePullPolicy: Always, args: [-c, %[4]q], %[6]s}]}}}}
`, name, replicas, privateImage, script, pod, container)
}

const (
	serveOpen  = "echo open >/tmp/index.html; exec httpd -f -h /tmp"
	readyOnWeb = "readinessProbe: {httpGet: {port: 80}, periodSeconds: 2, timeoutSeconds: 10}"
)

// editLab is a master and a pool of three nodes, with cluster DNS. The Deployment store has a pod on each node.
type editLab struct {
	*world
	nodes []*lab.Host
	// masterDoc and nodeDoc are the documents that a revert returns to.
	masterDoc, nodeDoc string
	// visits counts the calls of newPodsWork.
	visits int
}

func newEditLab(t *testing.T) *editLab {
	w := &editLab{world: newSerialWorld(t)}
	w.masterDoc, w.nodeDoc = w.docs.Master+editedMaster, w.docs.Node+editedNodes
	w.serveRegistries()
	w.master = w.launch(lab.Spec{Name: "master", UserData: w.masterDoc, Daemon: true})
	for _, name := range []string{"one", "three", "two"} {
		w.nodes = append(w.nodes, w.launch(lab.Spec{Name: name, UserData: w.nodeDoc, Daemon: true}))
	}
	for _, h := range w.Hosts() {
		w.healthy(h)
	}
	w.must(w.master.RouteAllocated(w.Hosts()...))
	w.playCloudController()
	w.must(w.master.Apply(app("store", len(w.nodes), serveOpen, "", readyOnWeb) + `---
{apiVersion: v1, kind: Service, metadata: {name: store},
 spec: {type: NodePort, selector: {app: store}, ports: [{port: 80, nodePort: ` + storePort + `}]}}`))
	w.must(w.settles())
	w.must(w.newPodsWork(patience))
	return w
}

// playCloudController does what the cloud controller's stand-in cannot: it initialises the master's Node, and answers
// the liveness probe.
func (w *editLab) playCloudController() {
	w.kubectl("taint", "node", "master", "node.cloudprovider.kubernetes.io/uninitialized-")
	w.sh(w.master, "systemd-run openssl s_server -www -accept 127.0.0.1:"+plan.CloudControllerPort+
		" -cert /etc/kubernetes/pki/ca.crt -key /etc/kubernetes/pki/ca.key")
}

// serveRegistries plays a public registry, a private one that takes either of two passwords, and a web server
// with a network add-on.
func (w *editLab) serveRegistries() {
	registry, err := w.Registry()
	w.must(err)
	w.must(w.ServeWeb(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		switch {
		case r.Host == "addons.test":
			_, _ = io.WriteString(out, unpullableNetwork()) // The client reports a broken connection.
		case r.Host == privateRegistry && (user != "clerk" || (password != "first" && password != "second")):
			out.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
			out.WriteHeader(http.StatusUnauthorized)
		default:
			registry.ServeHTTP(out, r)
		}
	}), "lab.test", privateRegistry, "addons.test"))
}

func (w *editLab) publish(master, nodes string) {
	w.master.Metadata.SetUserData(w.masterDoc + master)
	for _, h := range w.nodes {
		h.Metadata.SetUserData(w.nodeDoc + nodes)
	}
}

// settles waits until the fleet has converged, and the store and CoreDNS have all their pods.
func (w *editLab) settles() error {
	return w.poll(patience, "the cluster to settle", func() error {
		_, err := w.master.Run("sh", "-ec", "nodeagent fleet status "+asAdmin+` >&2
			kubectl rollout status --timeout=5s deployment/store >&2
			kubectl rollout status --timeout=5s deployment/coredns -n kube-system >&2`)
		return err
	})
}

// poll is Until at a slower pace, for a condition that costs the hosts some work.
func (w *editLab) poll(limit time.Duration, what string, condition func() error) error {
	return w.Until(limit, what, func() error {
		err := condition()
		if err != nil {
			time.Sleep(time.Second)
		}
		return err
	})
}

// newPodsWork checks that a new Deployment gets a pod on every node from the private registry, and that each pod
// reaches a new Service by name. It also reads those pods' logs, and checks the URL that the nodes' document names.
func (w *editLab) newPodsWork(limit time.Duration) error {
	w.visits++
	name := fmt.Sprint("visitor-", w.visits)
	const script = "until timeout 3 wget -qO- http://%s.default | grep open; do sleep 1; done; %s"
	manifests := app(name, len(w.nodes), fmt.Sprintf(script, name, serveOpen), "", readyOnWeb) + fmt.Sprintf(`---
{apiVersion: v1, kind: Service, metadata: {name: %s, labels: {app: %[1]s}},
 spec: {selector: {app: store}, ports: [{port: 80}]}}`, name)
	if err := w.master.Apply(manifests); err != nil {
		return err
	}
	_, err := w.master.Kubectl("rollout", "status", "--timeout="+limit.String(), "deployment/"+name)
	if err != nil {
		pods, _ := w.master.Run("sh", "-c", // It only adds detail to the error.
			"kubectl get pods -A -o wide; kubectl logs --prefix --tail=1 -l app="+name+" 2>&1; :")
		err = fmt.Errorf("new pods do not work: %w\n%s", err, pods)
	}
	if err == nil {
		_, err = w.master.Kubectl("logs", "-l", "app="+name)
	}
	for _, h := range w.nodes {
		if err == nil {
			_, err = h.Run("curl", "-fsSm", "10", storeOnLoopback)
		}
	}
	if _, deleteErr := w.master.Kubectl("delete", "deployments,services", "-l", "app="+name); err == nil {
		err = deleteErr
	}
	return err
}

// storePods returns the store's running pod on each node, as its address, its name and its restarts.
func (w *editLab) storePods() map[string]string {
	w.t.Helper()
	pods := map[string]string{}
	list := w.kubectl("get", "pods", "-l", "app=store", "--field-selector=status.phase=Running", "-o",
		`jsonpath={range .items[*]}{.spec.nodeName} {.status.podIP} {.metadata.name} {..restartCount}{"\n"}{end}`)
	for line := range strings.Lines(list) {
		node, pod, _ := strings.Cut(strings.TrimSpace(line), " ")
		pods[node] = pod
	}
	return pods
}

// theService is the key of the store's Service in a tally. The other keys are nodes' names.
const theService = "the Service"

// tally counts requests by their target.
type tally struct {
	mu           sync.Mutex
	sent, failed map[string]int
	// first and last are when a request failed.
	first, last time.Time
}

func (c *tally) String() string {
	var parts []string
	for _, target := range slices.Sorted(maps.Keys(c.sent)) {
		parts = append(parts, fmt.Sprintf("%s: %d of %d", target, c.failed[target], c.sent[target]))
	}
	if !c.first.IsZero() {
		parts = append(parts, "from "+c.first.Format(time.TimeOnly)+" to "+c.last.Format(time.TimeOnly))
	}
	return "failed requests: " + strings.Join(parts, ", ")
}

// requests sends five requests a second from outside the cluster to the store's Service, and to each of its pods.
// The function that it returns ends them.
func (w *editLab) requests(pods map[string]string) func() *tally {
	targets := map[string]string{theService: w.master.IP + ":" + storePort}
	for node, pod := range pods {
		targets[node] = strings.Fields(pod)[0]
	}
	client := &http.Client{Timeout: 15 * time.Second, Transport: &http.Transport{
		DialContext: w.Dial, DisableKeepAlives: true,
	}}
	counts := &tally{sent: map[string]int{}, failed: map[string]int{}}
	ctx, cancel := context.WithCancel(w.t.Context())
	var senders sync.WaitGroup
	for target, address := range targets {
		senders.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
				answered := isOpen(ctx, client, address)
				counts.mu.Lock()
				if counts.sent[target]++; !answered && ctx.Err() == nil {
					counts.failed[target]++
					counts.first, counts.last = cmp.Or(counts.first, time.Now()), time.Now()
				}
				counts.mu.Unlock()
			}
		})
	}
	return func() *tally {
		cancel()
		senders.Wait()
		return counts
	}
}

func isOpen(ctx context.Context, client *http.Client, address string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address, nil)
	if err != nil {
		return false
	}
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return err == nil && string(body) == "open\n"
}

// written returns a function that lists the hosts that have stored a generation since.
func (w *editLab) written() func() []string {
	stored := func(h *lab.Host) (stamps string) {
		entries, err := os.ReadDir(h.Path("/var/lib/nodeagent/generations"))
		w.must(err)
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil { // The host may have just deleted it.
				stamps += fmt.Sprintln(entry.Name(), info.ModTime())
			}
		}
		return stamps
	}
	before := map[*lab.Host]string{}
	for _, h := range w.Hosts() {
		before[h] = stored(h)
	}
	return func() (names []string) {
		for _, h := range w.Hosts() {
			if stored(h) != before[h] {
				names = append(names, h.Name)
			}
		}
		return names
	}
}

// showLogs prints what the cluster and its agents have done since a row began.
func (w *editLab) showLogs(since time.Time) {
	show := func(h *lab.Host, script string) {
		out, _ := h.Command(context.Background(), "sh", "-c", script).CombinedOutput() // The output has any error.
		w.t.Logf("==== %s\n%s", h.Name, out)
	}
	show(w.master, "nodeagent fleet status "+asAdmin+"; kubectl get nodes,pods -A -o wide --request-timeout=10s")
	show(w.master, "kubectl get events --field-selector=reason=NodeNotReady --request-timeout=10s")
	for _, h := range w.Hosts() {
		show(h, fmt.Sprintf("journalctl -q --no-hostname -u nodeagent -u nodeagent-controller -n 60 --since @%d |"+
			"cut -c8-600", since.Unix()))
	}
}
