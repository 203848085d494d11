package policy

import (
	"errors"
	"fmt"

	"nodeagent/internal/plan"
)

// This file keeps a node that works from moving to what its masters are not ready for. A trial would
// only fail, and hold the document back for good.

// moving returns what a node has relied on and what its new document does, if that is to be checked.
func (s Situation) moving() (was, now plan.Dependencies, ok bool) {
	ok = s.Target.Cause == NewInput && len(s.State.Good) > 0 && !s.Target.Plan.Node.Master && !s.Forced()
	if s.Current != nil && s.Current.Plan != nil {
		was = s.Current.Plan.Node.Dependencies
	}
	return was, s.Target.Plan.Node.Dependencies, ok
}

// checkAdmission has a node give up its tokens only if the masters would admit it without.
func (s Situation) checkAdmission() error {
	switch was, now, ok := s.moving(); {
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
	switch was, now, ok := s.moving(); {
	case !ok || was.ServingCert == now.ServingCert:
	case s.Serving == nil:
		return AskServing
	case s.Serving.Err != nil:
		return fmt.Errorf("VERIFY_KUBELET_CERTS is not changed yet, since the masters cannot be asked about it: %w; %s",
			s.Serving.Err, ToForce)
	case now.ServingCert && !s.Serving.Signed:
		return errors.New("VERIFY_KUBELET_CERTS is not applied yet, since the masters sign no serving certificates; " +
			"give it to them first")
	case !now.ServingCert && s.Serving.Verified:
		return errors.New("VERIFY_KUBELET_CERTS is not removed yet, since the masters verify kubelets; " +
			"remove it from them first")
	}
	return nil
}
