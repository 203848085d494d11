package cluster

import (
	"time"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/render/master"
	"nodeagent/internal/text/problem"
)

// AdminLifetime is how long an administrator's login lasts by default.
const AdminLifetime = 365 * 24 * time.Hour

// Admin returns a new administrator's kubeconfig, from the masters' documents.
func Admin(documents []cloud.Text, user string, lifetime time.Duration, now time.Time) ([]byte, error) {
	snap := cloud.Snapshot{Local: true, Documents: documents}
	s := settings.Resolve(settings.Input{Snapshot: snap, Steps: step.Set{step.Services}, Now: now, Offline: true})
	problems := s.Problems
	if problems.Err() == nil && (s.Control.CA.Cert == nil || s.API.Host == "") {
		problems.Errorf(problem.Place{Source: documents[len(documents)-1].Source},
			"give a master's kube-env that itself holds CA_CERT, CA_KEY and KUBERNETES_MASTER_NAME")
	}
	if user == "" {
		problems.Errorf(problem.Place{Name: "--user"}, "is empty")
	}
	if lifetime < time.Minute {
		problems.Errorf(problem.Place{Name: "--lifetime"}, "must be a minute or more")
	}
	if err := problems.Err(); err != nil {
		return nil, err
	}
	spec := master.Admin()
	spec.Name = user
	admin, err := s.Control.CA.Issue(spec, now, lifetime)
	if err != nil {
		return nil, err
	}
	return kubeconfig.Portable(s.Control.ClusterName, s.API.URL(), s.Credentials.Bundle, admin), nil
}
