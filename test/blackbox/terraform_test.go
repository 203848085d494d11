package blackbox_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"nodeagent/test/fakecloud"
	"nodeagent/test/tools"
)

func TestTheConfigurationsPassTheirLinters(t *testing.T) {
	if _, err := exec.LookPath("micromamba"); err != nil {
		tools.Skip(t, "it needs micromamba, to install OpenTofu and tflint")
	}
	for _, cloud := range []string{fakecloud.AWS, fakecloud.GCE} {
		s := onFiles(t, "")
		bin, err := tools.Tofu(t.Context())
		s.must(err)
		s.run("cluster new --terraform --name orchard --cloud "+cloud+" --out "+s.dir+"/out", 0)
		lint := exec.CommandContext(t.Context(), "sh", "-ec", "tofu fmt -check -diff; tflint")
		lint.Dir, lint.Env = s.dir+"/out", []string{"HOME=" + s.dir, "PATH=" + bin + ":/usr/bin:/bin"}
		_, err = tools.Output(lint)
		s.must(err)
	}
}

func TestEveryKindOfKeyIsPublished(t *testing.T) {
	s := onFiles(t, "")
	s.run("cluster new --name orchard --master api.test --out "+s.dir+"/out", 0)
	doc, err := os.ReadFile(s.dir + "/out/master.kube-env")
	s.must(err)
	old, err := rsa.GenerateKey(rand.Reader, 2048)
	s.must(err)
	wide, err := ecdsa.GenerateKey(elliptic.P521(), rand.Reader)
	s.must(err)
	keys := map[string]crypto.PublicKey{"RS256": old.Public(), "ES512": wide.Public()}
	var text []byte
	for _, key := range keys {
		der, err := x509.MarshalPKIXPublicKey(key)
		s.must(err)
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})...)
	}
	s.writeAt(s.dir+"/doc", string(doc)+"SERVICEACCOUNT_VERIFY_KEYS: "+base64.StdEncoding.EncodeToString(text))
	var set jose.JSONWebKeySet
	s.must(json.Unmarshal([]byte(s.run("cluster keys "+s.dir+"/doc", 0)), &set))
	for algorithm, key := range keys {
		if len(set.Keys) != 3 || !slices.ContainsFunc(set.Keys, func(k jose.JSONWebKey) bool {
			return k.Algorithm == algorithm && key.(interface{ Equal(crypto.PublicKey) bool }).Equal(k.Key)
		}) {
			t.Errorf("the %s key is not one of three in %v", algorithm, set.Keys)
		}
	}
}
