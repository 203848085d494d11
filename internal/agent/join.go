package agent

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// enrolPause is the time that the masters get to label a Node, before they are told again which VM it is.
const enrolPause = 30 * time.Second

// joiner gets the kubelet of a node that joins by identity its certificate.
type joiner struct {
	*Agent
	plan      *plan.Plan
	on        cloud.Input
	cluster   Cluster
	applicant bootstrap.Applicant
}

func (j *job) newJoiner(cluster Cluster) *joiner {
	return &joiner{Agent: j.Agent, plan: j.target.Plan, on: j.target.Input, cluster: cluster}
}

// mustJoin says why a node that joins by identity is to do so now, or is "".
func (a *Agent) mustJoin(p *plan.Plan) string {
	if !p.Node.Dependencies.Identity {
		return ""
	}
	data, _ := a.Root.ReadFile(plan.KubeletClientCert) // then it has none
	switch expires, ok := pki.FirstExpiry(data); {
	case !ok:
		return "the kubelet has no certificate"
	case a.Clock.Now().After(expires):
		return "the kubelet's certificate has expired"
	}
	return ""
}

func (j *joiner) ask(ctx context.Context, r bootstrap.Request) ([]byte, error) {
	r.Returning = j.Root.Exists(plan.KubeletClientCert)
	if !r.DryRun {
		j.watcher.update(func() { j.watcher.enrolled = time.Now() })
	}
	return j.cluster.Join(ctx, j.plan, j.on, r)
}

// attempt is one of an await.Wait's.
func (j *joiner) attempt(ctx context.Context) error {
	return j.applicant.Attempt(j.plan.Node.Name, func(r bootstrap.Request, key *pki.Key) error {
		certificate, err := j.ask(ctx, r)
		if err == nil {
			err = j.install(certificate, key)
		}
		if err == nil {
			j.Log.Info("joined by identity")
		}
		return err
	})
}

// install stores the pair as the kubelet stores those that it renews.
func (j *joiner) install(certificate []byte, key *pki.Key) error {
	pair, err := pki.ParsePair(certificate, key.PEM)
	if err != nil {
		return fmt.Errorf("the master's certificate for the kubelet: %w", err)
	}
	now := j.Clock.Now()
	if now.After(pair.Cert.NotAfter) {
		return errors.New("by this host's clock the kubelet's new certificate has expired already; set the clock")
	}
	name := path.Join(plan.KubeletPKIDir, "kubelet-client-"+now.Format("2006-01-02-15-04-05")+".pem")
	if err := j.Root.MkdirAll(plan.KubeletPKIDir, 0o755); err != nil {
		return err
	}
	if err := j.Root.WriteFile(name, slices.Concat(certificate, key.PEM), 0o600); err != nil {
		return err
	}
	return j.Root.Symlink(name, plan.KubeletClientCert)
}

func (j *joiner) until(ctx context.Context) error {
	return j.retry(ctx, "the master to admit this VM", j.attempt)
}

// certificateUsers take a new certificate only when they start.
func certificateUsers(p *plan.Plan) []string {
	return slices.DeleteFunc(p.UnitNames(),
		func(name string) bool { return name != plan.Kubelet && name != plan.Proxy })
}

// join returns the action that joins by identity. The kubelet is held back for it, but not for long,
// as its static pods need no master.
func (s *starter) join() action {
	need := func(context.Context) (string, error) {
		if why := s.mustJoin(s.plan); why != "" && (s.state.Verification == nil || s.previewing) {
			return "join by identity, since " + why, nil
		}
		return "", nil
	}
	return onHost(need, func(ctx context.Context) error {
		joiner := s.newJoiner(s.cluster)
		brief, cancel := context.WithTimeout(ctx, admissionTime)
		defer cancel()
		err := joiner.until(brief)
		if err != nil {
			if _, err := s.perform(ctx, s.startStage(plan.Join)); err != nil {
				return err
			}
		}
		if err != nil && ctx.Err() == nil {
			err = joiner.until(ctx)
		}
		running := slices.DeleteFunc(certificateUsers(s.plan), s.pending)
		if err != nil || len(running) == 0 {
			return err
		}
		s.state.Pending = slices.Concat(s.state.Pending, running)
		return store.Save(s.Root, s.state)
	})
}

// lacksRecord reports whether the masters are to be told which VM a Node is, as after a token or a restore.
// It is called with the watcher's lock.
func (w *watcher) lacksRecord(own policy.Node) bool {
	return w.isUnproven(own) && time.Since(w.enrolled) > enrolPause
}

func (w *watcher) isUnproven(own policy.Node) bool {
	return w.plan.Node.Dependencies.Identity && !own.Attested(w.instance)
}

// enrol tells them. A node that runs does not depend on the cloud's API, so a failure is only a warning.
func (s *starter) enrol(ctx context.Context, own policy.Node) {
	var lacks bool
	s.watcher.update(func() { lacks = s.watcher.lacksRecord(own) })
	if !lacks {
		return
	}
	if _, err := s.newJoiner(s.cluster).ask(ctx, bootstrap.Request{}); err != nil {
		s.Log.Warn("the Node lacks the labels of its identity: " + err.Error())
	}
}

// Rejoin is for the kubelet's unit, on a host where no agent is at work to see that the certificate has expired.
func (a *Agent) Rejoin(ctx context.Context) error {
	lock, err := store.TryAcquire(a.Root)
	if errors.Is(err, store.ErrLocked) { // whoever has it sees to that
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Release()
	g := a.Current()
	if g == nil || g.Plan == nil || a.mustJoin(g.Plan) == "" {
		return nil
	}
	cluster := a.Cluster(state.NodeOf(g.Plan))
	defer cluster.Close()
	ctx, cancel := context.WithTimeout(await.Observe(ctx, a.Observe), admissionTime)
	defer cancel()
	j := joiner{Agent: a, plan: g.Plan, on: g.Input, cluster: cluster}
	if err := j.until(ctx); err != nil || g.Plan.Unit(plan.Proxy).Name == "" {
		return err
	}
	return a.Units.Restart(ctx, plan.Proxy)
}
