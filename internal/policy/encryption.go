package policy

import (
	"fmt"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/pki"
	"nodeagent/internal/text/problem"
)

// encryptionInUse returns the configuration that the data has been written
// under, or nil if there is no data to guard or its own contents are the judge.
func (s Situation) encryptionInUse() *pki.Encryption {
	_, served := s.inForce()
	if s.Target.Cause != NewInput || (!s.Stored.HasData && !served) || s.restoring() || s.Data.Contents != nil {
		return nil
	}
	if s.Current != nil && encryptionOf(s.Current.Plan) != nil {
		return encryptionOf(s.Current.Plan)
	}
	return s.Stored.Encryption()
}

// lostKey says what is being written now in a way that the target could not read.
func (s Situation) lostKey() (string, bool) {
	was, now := s.encryptionInUse(), encryptionOf(s.Target.Plan)
	if was == nil || now == nil {
		return "", false
	}
	resource, how := now.CannotRead(was)
	return resource + " are stored with " + how, resource != ""
}

func (s Situation) checkEncryption() error {
	at := s.place(settings.EncryptionVariable)
	if what, lost := s.lostKey(); lost {
		return problem.New(at, "%s, which this does not give for them, so they would be lost; "+
			"keep it after the one that is to write, rewrite them all, and only then remove it", what)
	}
	was := s.encryptionInUse()
	if was == nil || !s.Target.Plan.Datastore.Shared || s.Forced() {
		return nil
	}
	if resource, how := was.CannotRead(encryptionOf(s.Target.Plan)); resource != "" {
		return problem.New(at, "%s would be stored with %s, which the other masters cannot read yet; "+
			"give it to all of them in second place first; %s", resource, how, ToForce)
	}
	return nil
}

// Narrowed returns the resources for which the target drops a way of reading.
func (s Situation) Narrowed() []string {
	was, now := s.encryptionInUse(), encryptionOf(s.Target.Plan)
	if was == nil || now == nil {
		return nil
	}
	return now.Narrows(was)
}

// checkStored lets a key go only once nothing in etcd needs it.
func (s Situation) checkStored() error {
	switch {
	case len(s.Narrowed()) == 0:
		return nil
	case s.Values == nil:
		return AskValues
	case s.Values.Err != nil && !s.Forced():
		return fmt.Errorf("cannot tell whether a stored object still needs the key that would go: %w; %s",
			s.Values.Err, ToForce)
	}
	was, now := s.encryptionInUse(), encryptionOf(s.Target.Plan)
	if sample, found := s.Values.Samples.Find(func(v pki.Sample) bool { return was.Opens(v) && !now.Opens(v) }); found {
		return fmt.Errorf("the change is not applied yet, since %s could not read %s; "+
			"rewrite them first, with kubectl get %s -A -o json | kubectl replace -f -",
			settings.EncryptionVariable, sample, sample.Resource)
	}
	return nil
}
