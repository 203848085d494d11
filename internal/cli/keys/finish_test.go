package keys

import (
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/pki"
	"nodeagent/internal/rotation"
	"nodeagent/test/fakeapi"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestATokenWhoseRenewalWasRefusedIsRenewedLater(t *testing.T) {
	keys, _, err := settings.NewKeys("orchard", time.Now())
	began := time.Now().Add(time.Hour)
	current, rotated := rotation.Set(must(keys, err)), []rotation.Key{rotation.ServiceAccount}
	record := must(rotation.Record{}.Begin(current, rotated, "orchard", began))
	key := record.Target().AccountKey()
	algorithm := jose.SignatureAlgorithm(must(pki.JWK(key.PublicPEM())).Algorithm)
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key.Signer}, nil))
	token := must(must(signer.Sign([]byte("{}"))).CompactSerialize())

	for name, c := range map[string]struct {
		newCommand bool
		want       []string
	}{
		"in the same command": {false, []string{"open", "guarded"}},
		"in the next command": {true, []string{"open", "guarded", "open"}},
	} {
		store, guarded := fakeapi.NewStore(), "guarded"
		var renewed []string
		server := fakeapi.Server{
			Store: store,
			Admit: func(r fakeapi.Request) error {
				if r.Name == guarded {
					return errors.New("a webhook refuses")
				}
				return nil
			},
			Written: func(r fakeapi.Request, _ fakeapi.Object) { renewed = append(renewed, r.Name) },
		}
		api := must(client.ForConfig(&rest.Config{Host: "http://api.invalid", Transport: server}))
		r, n := &Rotator{Out: io.Discard}, &notes{}
		for attempt := range 3 {
			for _, name := range []string{"open", "guarded"} { // The controller manager signs with the new key.
				store.Put("", &corev1.Secret{
					ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
					Type:       corev1.SecretTypeServiceAccountToken, Data: map[string][]byte{"token": []byte(token)},
				})
			}
			err := r.renewTokens(t.Context(), view{keyring: keyring{record: record}, api: api, now: began}, n)
			if (err != nil) != (attempt == 0) {
				t.Errorf("%s: attempt %d ended with %v", name, attempt, err)
			}
			if guarded = "none"; c.newCommand {
				r = &Rotator{Out: io.Discard}
			}
		}
		if !slices.Equal(renewed, c.want) {
			t.Errorf("%s: renewed %v, want %v", name, renewed, c.want)
		}
	}
}
