package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/api"
	"nodeagent/internal/await"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/kube/cluster"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/rollout"
	"nodeagent/internal/state"
	"nodeagent/test/fakecloud"
	"nodeagent/test/lab"
)

const (
	// swarmCommand has this program play many nodes, on a host of the lab.
	swarmCommand = "swarm"
	swarmSize    = 1000
	// trialTime is about what a real node takes to restart its kubelet, and to see it stay up.
	trialTime = 6 * time.Second
	soakTime  = 10 * time.Second
)

// swarmOrder is what the nodes are to do. With no Token they join by identity.
type swarmOrder struct {
	CA      []byte
	Token   string
	Rollout bool
}

// swarmResult has times in seconds.
type swarmResult struct {
	Joined, RolledOut float64
	// Refused counts the controller's refusals, and Retried the other attempts that failed.
	Refused, Retried, MostChanging int64
}

func swarmInstance(i int) *fakecloud.Instance {
	return fakecloud.New(fakecloud.AWS, fakecloud.Data{
		Name: fmt.Sprintf("ip-10-78-%d-%d", i/250, i%250), IP: fmt.Sprintf("10.78.%d.%d", i/250, i%250),
		Serial: 1000 + i, Identity: nodeRole,
	})
}

type swarm struct {
	swarmOrder
	refused, retried atomic.Int64

	mu                     sync.Mutex
	changing, mostChanging int64
}

// member is one node. It has no kubelet, so it does that one's part itself.
type member struct {
	*swarm
	vm     fakecloud.Data
	plan   plan.Plan
	on     cloud.Input
	pair   []byte
	api    *cluster.Client
	report api.Report
}

func runSwarm(order string) {
	s := &swarm{}
	check(json.Unmarshal([]byte(order), &s.swarmOrder))
	members := make([]*member, swarmSize)
	for i := range members {
		members[i] = s.newMember(swarmInstance(i))
	}
	all := func(do func(*member, context.Context)) float64 {
		return timed(func() {
			var group sync.WaitGroup
			for _, m := range members {
				group.Go(func() { do(m, context.Background()) })
			}
			group.Wait()
		})
	}
	result := swarmResult{Joined: all((*member).join)}
	if s.Rollout {
		time.Sleep(10 * time.Second) // for the joins to die down
		result.RolledOut = all((*member).change)
	}
	result.Refused, result.Retried, result.MostChanging = s.refused.Load(), s.retried.Load(), s.mostChanging
	check(json.NewEncoder(os.Stdout).Encode(result))
}

func (s *swarm) newMember(vm *fakecloud.Instance) *member {
	const server = lab.MasterName + ":6443"
	m := &member{swarm: s, vm: vm.Data()}
	address := netip.MustParseAddrPort(httptest.NewServer(vm).Listener.Addr().String())
	m.on = cloud.Input{Cloud: fakecloud.AWS, Endpoint: cloud.Endpoint{Address: address}}
	m.plan.Node.Name = m.vm.PrivateDNSName()
	m.plan.Node.Dependencies = plan.Dependencies{
		Server: server, Trusted: pki.CertsIn(s.CA).IDs(), Identity: s.Token == "",
	}
	login := kubeconfig.Config{Server: "https://" + server, CAFile: plan.CABundle, Token: s.Token}
	m.plan.Add(plan.Public(plan.CABundle, s.CA), plan.Secret(plan.BootstrapKubeconfig, login.Text()))
	m.api = &cluster.Client{Node: state.Node{Name: m.plan.Node.Name}, Read: m.read}
	m.report = api.Report{
		Pool: api.DefaultPool, State: api.Settled, Running: api.Document{ID: "0"}, Wants: "0",
		Rules: api.Rules{Limit: "10%", Soak: soakTime},
	}
	return m
}

func (m *member) read(path string) ([]byte, error) {
	if path == plan.KubeletClientCert && m.pair != nil {
		return m.pair, nil
	} else if f, planned := m.plan.File(path); planned {
		return f.Data, nil
	}
	return nil, fs.ErrNotExist
}

func (m *member) retry(ctx context.Context, do func(context.Context) error) {
	check(await.Wait{Log: zap.NewNop()}.Until(ctx, func(ctx context.Context) error {
		err := do(ctx)
		if errors.Is(err, bootstrap.ErrRefused) {
			m.refused.Add(1)
		} else if err != nil {
			m.retried.Add(1)
		}
		return err
	}))
}

func (m *member) join(ctx context.Context) {
	var applicant bootstrap.Applicant
	m.retry(ctx, func(ctx context.Context) error {
		return applicant.Attempt(m.plan.Node.Name, func(r bootstrap.Request, key *pki.Key) (err error) {
			if m.Token == "" {
				m.pair, err = m.api.Join(ctx, &m.plan, m.on, r)
			} else {
				m.pair, err = m.bootstrap(ctx, r.CSR)
			}
			m.pair = slices.Concat(m.pair, key.PEM)
			return err
		})
	})
	kubelet := must(client.Factory{Read: m.read}.Own(false))
	m.retry(ctx, func(ctx context.Context) error {
		ready := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue}
		_, err := kubelet.Core.Nodes().Create(ctx, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: m.plan.Node.Name},
			Spec:       corev1.NodeSpec{ProviderID: "aws:///" + m.vm.Zone + "/" + m.vm.InstanceID()},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{ready}},
		}, metav1.CreateOptions{})
		return unlessThere(err)
	})
	m.retry(ctx, func(ctx context.Context) error { return m.api.Declare(ctx, m.plan.Node.Dependencies) })
	m.tell(ctx)
}

func unlessThere(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// bootstrap asks for a certificate as a kubelet with a token does.
func (m *member) bootstrap(ctx context.Context, request []byte) ([]byte, error) {
	api, name := must(client.Factory{Read: m.read}.Open(plan.BootstrapKubeconfig)), m.plan.Node.Name
	defer api.Close()
	requests := api.Certificates.CertificateSigningRequests()
	_, err := requests.Create(ctx, &client.CSR{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: request, SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	}, metav1.CreateOptions{})
	if unlessThere(err) != nil {
		return nil, err
	}
	changes, err := requests.Watch(ctx, client.Named(name)) // it starts with the request as it is now
	if err != nil {
		return nil, err
	}
	defer changes.Stop()
	for event := range changes.ResultChan() {
		if csr, ok := event.Object.(*client.CSR); ok && csr.Status.Certificate != nil {
			return csr.Status.Certificate, nil
		}
	}
	return nil, errors.New("it is not signed")
}

func (m *member) tell(ctx context.Context) {
	m.retry(ctx, func(ctx context.Context) error { return m.api.ReportStatus(ctx, api.Report{}, m.report, true) })
}

// change waits for a turn and takes it, with the requests that the agent makes.
func (m *member) change(ctx context.Context) {
	const document = "1"
	m.report.Wants, m.report.Change, m.report.State = document, document, api.Waiting
	m.tell(ctx)
	for m.report.Slot == "" {
		watching, cancel := context.WithCancel(ctx)
		_ = m.api.WatchNode(watching, func(own policy.Node) { // it is made again
			if rollout.Permits(own.Slot, document) {
				m.report.Slot = own.Slot
				cancel()
			}
		})
		cancel()
	}
	m.count(1)
	m.report.State = api.Changing
	m.tell(ctx)
	must(m.api.OwnNode(ctx))
	time.Sleep(trialTime)
	m.count(-1)
	m.report.State, m.report.Running.ID = api.Settled, document
	m.tell(ctx)
	check(m.api.RecordEvent(ctx, api.Event{Reason: "Changed", Message: document}))
}

func (s *swarm) count(more int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changing += more
	s.mostChanging = max(s.mostChanging, s.changing)
}
