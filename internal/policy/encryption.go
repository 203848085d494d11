package policy

import (
	"fmt"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/pki"
	"nodeagent/internal/text/problem"
)

// encryptionInUse returns the encryption configuration that the data was written with. It returns nil if there is no
// data to protect, or if checkOwner checks the keys against the data itself.
func (s Situation) encryptionInUse() *pki.Encryption {
	_, served := s.invariantsInForce()
	if s.Target.Cause != NewInput || (!s.Stored.HasData && !served) || s.restoring() || s.Data.Contents != nil {
		return nil
	}
	if s.Current != nil && encryptionOf(s.Current.Plan) != nil {
		return encryptionOf(s.Current.Plan)
	}
	return s.Stored.Encryption()
}

// lostKey describes the resources, if any, that are being written with a key that the target lacks.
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
		return problem.New(at, "%s, which the new configuration lacks for them, so they would be lost; "+
			"list the old key after the new one, rewrite them all, and only then remove the old key", what)
	}
	was := s.encryptionInUse()
	if was == nil || !s.Target.Plan.Datastore.Shared || s.Forced() {
		return nil
	}
	if resource, how := was.CannotRead(encryptionOf(s.Target.Plan)); resource != "" {
		return problem.New(at, "%s would be stored with %s, which the other masters cannot read yet; "+
			"first add it as the second key on every master; %s", resource, how, ToForce)
	}
	return nil
}

// Narrowed returns the resources for which the target removes a decryption key or provider.
func (s Situation) Narrowed() []string {
	was, now := s.encryptionInUse(), encryptionOf(s.Target.Plan)
	if was == nil || now == nil {
		return nil
	}
	return now.Narrows(was)
}

// checkStored allows a key to be removed only when no object in etcd is encrypted with it.
func (s Situation) checkStored() error {
	switch {
	case len(s.Narrowed()) == 0:
		return nil
	case s.Values == nil:
		return AskValues
	case s.Values.Err != nil && !s.Forced():
		return fmt.Errorf("cannot tell whether a stored object still needs the key that is being removed: %w; %s",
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
