package agent

import (
	"bytes"
	"context"
	"errors"
	"time"

	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
	"nodeagent/internal/units"
)

// selfSign gives a kubelet the certificate that it would else spend a tenth of its start on, with two RSA keys.
// The kubelet refuses half a pair, so the next run replaces a key that a power cut has left alone.
func (s *starter) selfSign(context.Context) error {
	const lifetime = 365 * 24 * time.Hour // as the kubelet's own
	if s.plan.Node.Dependencies.ServingCert || s.Root.Exists(plan.KubeletOwnCert) || !s.pending(plan.Kubelet) {
		return nil
	}
	config, _ := s.plan.File(plan.KubeletConfig)
	unit, _ := s.plan.File(units.Path(plan.Kubelet))
	if bytes.Contains(config.Data, []byte("tlsCipherSuites")) || bytes.Contains(unit.Data, []byte("--tls-cipher")) {
		return nil // the user's may all be for RSA
	}
	name := s.plan.Node.Name
	pair, err := pki.Pair{}.Issue(pki.Spec{Name: name, Hosts: []string{name}}, s.Clock.Now(), lifetime)
	if err == nil {
		err = s.Root.MkdirAll(plan.KubeletPKIDir, 0o755)
	}
	if err == nil {
		err = s.Root.WriteFile(plan.KubeletOwnKey, pair.Key.PEM, 0o600)
	}
	if err != nil {
		return err
	}
	return s.Root.WriteFile(plan.KubeletOwnCert, pair.CertPEM(), 0o644)
}

// followCluster takes up what a master's plan follows from and only its cluster knows. That is news only once:
// from then on it is a plan that differs, which may have to wait its turn.
func (s *starter) followCluster(ctx context.Context) error {
	if s.state.Verification != nil {
		return nil
	}
	kubelets, kubeletsErr := s.followVerification(ctx)
	pools, poolsErr := s.followPools(ctx)
	if err := errors.Join(kubeletsErr, poolsErr); err != nil || (!kubelets && !pools) {
		return err
	}
	if len(s.state.Good) == 0 && s.request.Intent == policy.Apply { // a new master has guessed wrong
		return errAgain
	}
	s.watcher.update(func() { s.watcher.outdated = true })
	return nil
}

// followVerification reports whether the cluster's word on verifying kubelets is news that goes against the plan.
// It comes before any node can join a new cluster.
func (s *starter) followVerification(ctx context.Context) (bool, error) {
	wanted := s.plan.Node.Dependencies.ServingCert
	if !wanted && s.state.KubeletVerification == nil {
		return false, nil
	}
	var word *plan.KubeletVerification
	err := s.retry(ctx, "the API server to say whether kubelets are verified", func(ctx context.Context) (err error) {
		if !wanted {
			return s.cluster.SetKubeletVerification(ctx, nil)
		}
		word, err = s.askVerification(ctx)
		return err
	})
	if err != nil {
		return false, err
	}
	known := s.state.KubeletVerification
	s.state.KubeletVerification = (*state.KubeletVerification)(word)
	news := wanted && word.On != s.plan.VerifiesKubelets() && (known == nil || known.On != word.On)
	s.watcher.update(func() { s.watcher.verification = word })
	return news, store.Save(s.Root, s.state)
}

func (s *starter) askVerification(ctx context.Context) (*plan.KubeletVerification, error) {
	word, err := s.cluster.KubeletVerification(ctx)
	if word != nil || err != nil {
		return word, err
	}
	word = &plan.KubeletVerification{On: s.plan.VerifiesKubelets()}
	if word.On && s.state.KubeletVerification == nil { // that is only a new master's guess that the cluster is new too
		nodes := s.cluster.Nodes(ctx)
		word.On, err = len(nodes.NodeDependencies) == 0, nodes.Err
	}
	if err == nil && word.On {
		err = s.cluster.SetKubeletVerification(ctx, word)
	}
	return word, err
}

// changedVerification is called with the watcher's lock. It asks only until the master verifies.
func (a *Agent) changedVerification(ctx context.Context) string {
	w := &a.watcher
	if w.verification == nil || w.verification.On {
		return ""
	}
	cluster := a.Cluster(w.known())
	defer cluster.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if word, _ := cluster.KubeletVerification(ctx); word != nil && *word != *w.verification { // an outage is no drift
		return "there is news of the kubelets that are to be verified"
	}
	return ""
}

// changedCertificates is called with the watcher's lock.
func (a *Agent) changedCertificates() string {
	switch w := &a.watcher; {
	case w.outdated:
		return "the cluster asks for another plan of this master"
	case w.unserved && a.Root.Exists(plan.KubeletServerCert):
		return "the kubelet has got its serving certificate"
	case !w.claimed: // a job is yet to get so far
		return ""
	default:
		return a.mustJoin(w.plan)
	}
}
