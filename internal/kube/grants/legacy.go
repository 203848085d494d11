package grants

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"nodeagent/internal/kube/client"
	"nodeagent/internal/pki"
)

// tokenAlgorithms are those with which Kubernetes signs tokens.
var tokenAlgorithms = []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512}

func eachSecret(ctx context.Context, api *client.Client, kind corev1.SecretType, visit func(*corev1.Secret)) error {
	options := metav1.ListOptions{FieldSelector: "type=" + string(kind)}
	if err := client.Each(ctx, api.Core.Secrets(metav1.NamespaceAll).List, options, visit); err != nil {
		return fmt.Errorf("listing the Secrets of the type %s: %w", kind, err)
	}
	return nil
}

// Stale selects service-account tokens in Secrets. Such a token never expires, and nothing replaces it when the key
// that signed it is dropped.
type Stale struct {
	// Signer is the key that stays. A token that any other key has signed is stale.
	Signer *pki.Key
	// Any token is stale in a Secret that was created before Before. A thief who is an administrator can have such a
	// Secret filled again during a rotation, and nothing would show that.
	Before time.Time
	// Renewed names the Secrets to which Before no longer applies.
	Renewed []string
}

func (s Stale) each(ctx context.Context, api *client.Client, visit func(*corev1.Secret)) error {
	return eachSecret(ctx, api, corev1.SecretTypeServiceAccountToken, func(secret *corev1.Secret) {
		text := secret.Data[corev1.ServiceAccountTokenKey]
		token, err := jose.ParseSignedCompact(string(text), tokenAlgorithms)
		if err == nil {
			_, err = token.Verify(s.Signer.Public())
		}
		older := secret.CreationTimestamp.Time.Before(s.Before.Truncate(time.Second)) &&
			!slices.Contains(s.Renewed, secret.Namespace+"/"+secret.Name)
		if len(text) > 0 && (err != nil || older) {
			visit(secret)
		}
	})
}

// Find names the Secrets that hold a stale token.
func (s Stale) Find(ctx context.Context, api *client.Client) (names []string, _ error) {
	err := s.each(ctx, api, func(secret *corev1.Secret) { names = append(names, secret.Namespace+"/"+secret.Name) })
	return names, err
}

// Renew removes the stale tokens from their Secrets, and names the Secrets. The old tokens stop working at
// once, and the controller manager fills in new ones. It goes on after a Secret that cannot be changed.
func (s Stale) Renew(ctx context.Context, api *client.Client) (names []string, _ error) {
	var refused error
	err := s.each(ctx, api, func(secret *corev1.Secret) {
		name := secret.Namespace + "/" + secret.Name
		patch := fmt.Appendf(nil, `{"metadata": {"resourceVersion": %q}, "data": {%q: null}}`,
			secret.ResourceVersion, corev1.ServiceAccountTokenKey)
		_, err := api.Core.Secrets(secret.Namespace).
			Patch(ctx, secret.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		if err == nil {
			names = append(names, name)
		} else if client.IgnoreNotFound(err) != nil {
			refused = cmp.Or(refused, fmt.Errorf("renewing the token in the Secret %s: %w", name, client.Explain(err)))
		}
	})
	return names, cmp.Or(err, refused)
}
