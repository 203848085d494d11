package policy

import (
	"errors"
	"fmt"

	"nodeagent/internal/plan"
)

// The guards in this file keep a working node from switching to something that its masters do not support yet.
// Verification would fail, and the document would stay rolled back even after the masters were ready.

// dependencyChange returns a node's current and new dependencies. ok is false if they need no check.
func (s Situation) dependencyChange() (was, now plan.Dependencies, ok bool) {
	ok = s.Target.Cause == NewInput && s.State.HasWorked() && !s.Target.Plan.Node.Master && !s.Forced()
	if s.Current != nil && s.Current.Plan != nil {
		was = s.Current.Plan.Node.Dependencies
	}
	return was, s.Target.Plan.Node.Dependencies, ok
}

// checkAdmission lets a node give up its tokens only if the masters would admit it by identity.
func (s Situation) checkAdmission() error {
	switch was, now, ok := s.dependencyChange(); {
	case !ok || was.Identity || !now.Identity:
	case s.Admission == nil:
		return AskAdmission
	case s.Admission.Err != nil:
		return fmt.Errorf("JOIN_METHOD: identity is not applied yet, since %w", s.Admission.Err)
	}
	return nil
}

// checkServing lets a kubelet change its kind of serving certificate only if logs and exec go on working.
func (s Situation) checkServing() error {
	switch was, now, ok := s.dependencyChange(); {
	case !ok || was.ServingCert == now.ServingCert:
	case s.Serving == nil:
		return AskServing
	case s.Serving.Err != nil:
		return fmt.Errorf("VERIFY_KUBELET_CERTS is not changed yet, since the masters cannot be asked about it: %w; %s",
			s.Serving.Err, ToForce)
	case now.ServingCert && !s.Serving.Signed:
		return errors.New("VERIFY_KUBELET_CERTS is not applied yet, since the masters sign no serving certificates; " +
			"set it on the masters first")
	case !now.ServingCert && s.Serving.Verified:
		return errors.New("VERIFY_KUBELET_CERTS is not removed yet, since the masters verify kubelets; " +
			"remove it from the masters first")
	}
	return nil
}
