package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"nodeagent/test/lab"
)

// byHand sets a host up as one would without the agent.
//
//go:embed by-hand.sh
var byHand string

// awaitReady watches until the named Nodes are Ready. It outlasts an API server that is not up yet.
func awaitReady(ctx context.Context, client *http.Client, names ...string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		const url = "https://10.77.0.10:6443/api/v1/nodes?watch=true"
		resp, err := client.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)))
		if err != nil {
			continue
		}
		type condition struct{ Type, Status string }
		for events := json.NewDecoder(resp.Body); len(names) > 0; {
			var event struct {
				Object struct {
					Metadata struct{ Name string }
					Status   struct{ Conditions []condition }
				}
			}
			if events.Decode(&event) != nil {
				break
			}
			if slices.Contains(event.Object.Status.Conditions, condition{"Ready", "True"}) {
				names = slices.DeleteFunc(names, func(name string) bool { return name == event.Object.Metadata.Name })
			}
		}
		resp.Body.Close()
		if len(names) == 0 {
			return nil
		}
	}
	return fmt.Errorf("%v did not become Ready", names)
}

// untilReady returns the time from the start of some work until Nodes are Ready.
func (b *bench) untilReady(client *http.Client, names []string, work ...func() error) float64 {
	time.Sleep(2 * time.Second) // for the set-up to die down
	group, ctx := errgroup.WithContext(b.ctx)
	start := time.Now()
	for _, do := range work {
		group.Go(do)
	}
	err := awaitReady(ctx, client, slices.Clone(names)...)
	took := time.Since(start).Seconds()
	check(group.Wait())
	check(err)
	return took
}

func running(h *lab.Host, args ...string) func() error {
	return func() error {
		_, err := h.Run(args...)
		return err
	}
}

// launch returns a host on which containerd runs as Kubernetes needs it, and has imported the
// lab's images, since the agent starts a pod once the Node is Ready.
func (b *bench) launch(name, doc string) *lab.Host {
	h := must(b.Launch(lab.Spec{Name: name, UserData: doc, Files: map[string]string{"/usr/local/bin/by-hand": byHand}}))
	sh(h, `echo 'KUBE_PROXY_CONFIG: {conntrack: {maxPerCore: 0}}' > /etc/nodeagent/kube-env.d/10-sandbox.yaml
		by-hand containerd `+lab.PauseImage+`
		ctr -n k8s.io images import /opt/kubernetes/images/lab.tar
		rm /opt/kubernetes/images/*`)
	return h
}

func (b *bench) join() {
	title("Join a running cluster: from the command until the Node is Ready")
	master := must(b.KubeadmMaster())
	client := must(b.Client(sh(master, "cat /etc/kubernetes/admin.conf"), lab.MasterName))
	command := strings.Fields(sh(master, "kubeadm token create --print-join-command"))
	doc := fmt.Sprintf("KUBERNETES_MASTER_NAME: %s\nBOOTSTRAP_TOKEN: %s\nCA_CERT_HASH: %s\n",
		command[2], command[4], command[6])
	kubeadmJoin := slices.Concat(
		[]string{"env", "PATH=/opt/kubernetes/bin:/usr/sbin:/usr/bin"},
		command,
		[]string{"--ignore-preflight-errors=all"})
	serial := 0
	joining := func(prepare func(*lab.Host), args ...string) func() float64 {
		return func() float64 {
			serial++
			h := b.launch(fmt.Sprint("node-", serial), doc)
			check(h.Write("/etc/cni/net.d/10-addon.conflist", lab.AddOnNetwork))
			prepare(h)
			took := b.untilReady(client, []string{h.Name}, running(h, args...))
			showJournal(h)
			check(h.Kill())
			sh(master, "kubectl delete node "+h.Name)
			return took
		}
	}
	joining(func(*lab.Host) {}, "nodeagent", "boot")() // the control plane and the page cache warm up
	times := race("s",
		contender{"nodeagent boot", joining(func(*lab.Host) {}, "nodeagent", "boot")},
		contender{"the floor: systemctl start kubelet", joining(func(h *lab.Host) {
			check(h.Write("/etc/kubernetes/ca.crt", sh(master, "cat /etc/kubernetes/pki/ca.crt")))
			kubeconfig := sh(master, "kubeadm kubeconfig user --config /root/kubeadm.yaml "+
				"--org system:nodes --client-name system:node:"+h.Name)
			check(h.Write("/etc/kubernetes/kubelet.conf", kubeconfig))
			sh(h, "by-hand kubelet")
		}, "systemctl", "start", "kubelet")},
		contender{"kubeadm join", joining(func(h *lab.Host) { sh(h, "by-hand kubeadm") }, kubeadmJoin...)},
	)
	goal("against the floor", times[0].median()/times[1].median(), 1.15, " ×")
	goal("against kubeadm", times[0].median()/times[2].median(), 0.62, " ×")
}

func (b *bench) coldStart() {
	title("Cold start: a master and 3 nodes begin together, until all 4 are Ready")
	names := []string{"master", "node-1", "node-2", "node-3"}
	cold := func(start func(*bench, lab.Documents, []*lab.Host) (string, []func() error)) func() float64 {
		return func() (took float64) {
			b.inNewLab(func(b *bench) {
				docs := must(b.NewCluster())
				hosts := []*lab.Host{b.launch(names[0], docs.Master+"ENABLE_CLUSTER_DNS: false\n")}
				for _, name := range names[1:] {
					hosts = append(hosts, b.launch(name, docs.Node))
				}
				admin, work := start(b, docs, hosts)
				took = b.untilReady(must(b.Client(admin, lab.MasterName)), names, work...)
				showJournal(hosts[0])
				showJournal(hosts[1])
			})
			return took
		}
	}
	times := race("s",
		contender{"nodeagent boot on each", cold(bootAll)},
		contender{"hand-written units, started in order", cold(startByHand)})
	goal("against those", times[0].median()/times[1].median(), 0.7, " ×")
}

func bootAll(_ *bench, docs lab.Documents, hosts []*lab.Host) (admin string, work []func() error) {
	for _, h := range hosts {
		work = append(work, running(h, "nodeagent", "boot"))
	}
	return docs.Admin, work
}

// startByHand has all keys and units in place before the clock starts.
func startByHand(_ *bench, _ lab.Documents, hosts []*lab.Host) (admin string, work []func() error) {
	master := hosts[0]
	sh(master, "by-hand master")
	shared := sh(master, "cd /etc/kubernetes; tar c ca.crt bootstrap.conf kube-proxy.conf | base64")
	for _, h := range hosts {
		must(h.Pipe(shared, "sh", "-ec", "mkdir -p /etc/kubernetes; base64 -d | tar x -C /etc/kubernetes"))
		sh(h, "by-hand node")
	}
	return sh(master, "cat /etc/kubernetes/admin.conf"), []func() error{func() error {
		if err := running(master, "by-hand", "start-master")(); err != nil {
			return err
		}
		var nodes errgroup.Group
		for _, h := range hosts {
			nodes.Go(running(h, "systemctl", "start", "--no-block", "kubelet", "kube-proxy"))
		}
		return nodes.Wait()
	}}
}
