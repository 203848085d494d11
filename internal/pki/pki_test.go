package pki

import (
	"bytes"
	"testing"
	"time"
)

func TestWhenACertificateNoLongerServes(t *testing.T) {
	now, life := time.Now(), 300*time.Hour
	ca, _ := NewCA("ca", now)
	other, _ := NewCA("ca", now)
	spec := Spec{Name: "server", Hosts: []string{"b.test", "10.0.0.1", "a.test"}}
	leaf, err := ca.Issue(spec, now, life)
	if err != nil {
		t.Fatal(err)
	}
	serverAt := func(hosts ...string) Spec { return Spec{Name: "server", Hosts: hosts} }
	for name, c := range map[string]struct{ got, want bool }{
		"before two thirds":  {ca.Serves(leaf.Cert, spec, now.Add(199*time.Hour), life), true},
		"after two thirds":   {ca.Serves(leaf.Cert, spec, now.Add(201*time.Hour), life), false},
		"names reordered":    {ca.Serves(leaf.Cert, serverAt("a.test", "b.test", "10.0.0.1"), now, life), true},
		"a new address":      {ca.Serves(leaf.Cert, serverAt("a.test", "b.test", "10.0.0.2"), now, life), false},
		"another authority":  {other.Serves(leaf.Cert, spec, now, life), false},
		"a shorter lifetime": {ca.Serves(leaf.Cert, spec, now, time.Hour), false},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %t", name, c.got)
		}
	}
}

func FuzzParse(f *testing.F) {
	ca, _ := NewCA("ca", time.Now())
	seeds := [][]byte{
		ca.CertPEM(), ca.Key.PEM,
		bytes.ReplaceAll(ca.CertPEM(), []byte("\n"), []byte(" ")),
		NewEncryption().Text, []byte("-----BEGIN"),
	}
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if certs, err := ParseCerts(data); err == nil {
			if again, err := ParseCerts(certs.PEM()); err != nil || len(again) != len(certs) {
				t.Errorf("what was read cannot be read again: %v", err)
			}
		}
		if key, err := ParseKey(data); err == nil && key.Public() == nil {
			t.Error("a key has no public half")
		}
		if e, err := ParseEncryption(data); err == nil {
			if resource, _ := e.CannotRead(e); resource != "" || len(e.Narrows(e)) > 0 {
				t.Error("a configuration lacks its own keys")
			}
		}
	})
}
