package workloads

import (
	"context"
	"net/url"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"nodeagent/internal/api"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
	"nodeagent/internal/workload"
)

const (
	urlTimeout  = 5 * time.Second
	pullTimeout = 15 * time.Second
	// pullPause keeps a wrong password from locking an account.
	pullPause = 10 * time.Second
	urlPause  = time.Second
	// cleanUpTime bounds the removal of what a session has created.
	cleanUpTime = 3 * time.Second
)

// session is one run of the checks.
type session struct {
	checker *Checker
	plan    *plan.Plan
	cluster Cluster
	// reads is false if the API server is not to be asked.
	reads bool
	// hasProbes says whether the masters run probe pods. It is nil until that is known.
	hasProbes *bool
	// probe is nil if no probe pod is wanted, and master is nil if the control plane is not to be checked.
	probe    *prober
	master   *masterChecks
	requests []*request
	// looked is when the last look ended.
	looked time.Time
}

// request is a check that consists of one request. It is repeated until it has passed.
type request struct {
	send  func(context.Context) workload.Result
	pause time.Duration
	last  workload.Result
	due   time.Time
}

func (c *Checker) newSession(p *plan.Plan, reads bool) *session {
	return &session{checker: c, plan: p, reads: reads, cluster: c.config.Connect(state.NodeOf(p)), looked: time.Now()}
}

func (s *session) close(ctx context.Context) {
	defer s.cluster.Close()
	if s.hasProbes == nil || !*s.hasProbes {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime)
	defer cancel()
	server, err := s.cluster.API()
	if err != nil {
		return
	}
	// Errors are ignored. The controller drops an old request, and the next session replaces the objects.
	if s.probe != nil && s.probe.id != "" {
		_ = annotate(ctx, server, s.plan.Node.Name,
			map[string]any{api.ProbeRequestAnnotation: nil, api.ProbeStatusAnnotation: nil})
	}
	if s.master != nil {
		s.master.cleanUp(ctx, server)
	}
}

// addURLs adds those of the URLs that wanted accepts. It sees a URL without its password and query.
func (s *session) addURLs(urls []string, wanted func(shown string) bool) {
	for _, text := range urls {
		u, err := url.Parse(text)
		if err != nil || !wanted(settings.Shown(u)) {
			continue
		}
		s.requests = append(s.requests, &request{pause: urlPause, send: func(ctx context.Context) workload.Result {
			ctx, cancel := context.WithTimeout(ctx, urlTimeout)
			defer cancel()
			r := workload.Result{Check: plan.CheckURLs, Subject: settings.Shown(u), Status: workload.Passed}
			if err := s.checker.config.Host.CheckURL(ctx, text); err != nil {
				r.Status, r.Saw = workload.Failing, r.Subject+": "+err.Error()
			}
			return r
		}})
	}
}

func (s *session) addPulls(images []string) {
	for _, image := range images {
		s.requests = append(s.requests, &request{pause: pullPause, send: func(ctx context.Context) workload.Result {
			ctx, cancel := context.WithTimeout(ctx, pullTimeout)
			defer cancel()
			return workload.PullResult(image, s.checker.config.Host.Pull(ctx, s.plan.Tools, image))
		}})
	}
}

// look gathers the facts once.
func (s *session) look(ctx context.Context) workload.Facts {
	var sent sync.WaitGroup
	for _, r := range s.requests {
		if r.last.Status != workload.Passed && !time.Now().Before(r.due) {
			sent.Go(func() { r.last, r.due = r.send(ctx), time.Now().Add(r.pause) })
		}
	}
	f := workload.Facts{Master: s.plan.Node.Master}
	if s.reads {
		if f.Err = s.lookAtCluster(ctx, &f); f.Err != nil {
			f.Node, f.Pods = nil, nil
			if ctx.Err() == nil {
				s.checker.SeeOutage()
			}
			s.cluster.Close() // The kubelet's certificate may change before the next look.
		}
	}
	if s.probe != nil && (s.hasProbes == nil || *s.hasProbes) {
		f.Probe = new(s.probe.facts)
	}
	sent.Wait()
	for _, r := range s.requests {
		f.Results = append(f.Results, r.last)
	}
	f.Now = time.Now()
	// A master's own change restarts the API server, and masterPatience allows for that.
	f.Reconnecting = !f.Master && s.checker.outages.reconnecting(f, f.Now.Sub(s.looked))
	s.looked = f.Now
	return f
}

func (s *session) lookAtCluster(ctx context.Context, f *workload.Facts) error {
	server, err := s.cluster.API()
	if err != nil {
		return err
	}
	if s.hasProbes == nil && (s.probe != nil || s.master != nil) {
		has, err := runsProbes(ctx, server)
		if err != nil {
			return err
		}
		s.hasProbes = &has
	}
	name := s.plan.Node.Name
	if f.Node, err = server.Node(ctx, name); err != nil {
		return err
	}
	// The API server's cache has an index of pods by node. etcd would have to read every pod in the cluster.
	onNode := metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String(), ResourceVersion: "0",
	}
	err = client.Each(ctx, server.Core.Pods("").List, onNode, func(pod *corev1.Pod) { f.Pods = append(f.Pods, *pod) })
	if err != nil || s.hasProbes == nil || !*s.hasProbes {
		return err
	}
	if s.master != nil {
		f.Results = s.master.look(ctx, server)
		f.Addons, err = builtInAddons(ctx, server)
	}
	if s.probe != nil {
		s.probe.advance(ctx, s, server, *f)
	}
	return err
}

// runsProbes reports whether the masters run probe pods. Those of a kubeadm cluster, or of an older release, do not.
func runsProbes(ctx context.Context, server *client.Client) (bool, error) {
	_, err := server.Core.ServiceAccounts(api.ProbeNamespace).Get(ctx, api.ProbeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return false, nil
	}
	return err == nil, client.Explain(err)
}
