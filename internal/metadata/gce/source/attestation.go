package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/service"
)

const (
	googleIssuer = "https://accounts.google.com"
	// googleKeys are Google's own. A service account's keys can sign the same claims, so no others count.
	googleKeys = "https://www.googleapis.com/oauth2/v3/certs"
)

// Attestation is a token that Google signs, with the binding as its audience.
func (s *source) Attestation(ctx context.Context, binding string) ([]byte, error) {
	const path = "instance/service-accounts/default/identity?format=full&audience="
	r, err := s.fetch(ctx, path+url.QueryEscape(binding), service.ReplyTimeout)
	if err == nil && r.Absent {
		err = errors.New("the instance needs a service account, and has none")
	}
	return r.Body, err
}

type instanceClaims struct {
	jwt.Claims
	Email    string `json:"email"`
	Verified bool   `json:"email_verified"`
	Google   struct {
		VM struct {
			Project string `json:"project_id"`
			Zone    string `json:"zone"`
			ID      string `json:"instance_id"`
			Name    string `json:"instance_name"`
		} `json:"compute_engine"`
	} `json:"google"`
}

func (s *source) Attest(
	ctx context.Context, client *http.Client, evidence []byte, binding string,
) (none cloud.Caller, _ error) {
	token, err := jwt.ParseSigned(strings.TrimSpace(string(evidence)), []jose.SignatureAlgorithm{jose.RS256})
	if err != nil {
		return none, cloud.Refuse(cloud.BadAttestation, "the evidence is no token of Google's; is the node on GCE?")
	}
	key, err := s.google.find(ctx, client, token.Headers[0].KeyID)
	if err != nil {
		return none, err
	}
	var claims instanceClaims
	if err := token.Claims(key, &claims); err != nil {
		return none, cloud.Refuse(cloud.BadAttestation,
			"the evidence has been altered, or is signed by a key that is not Google's")
	}
	project, err := s.ownProject(ctx)
	if err != nil {
		return none, err
	}
	return claims.caller(project, binding, time.Now())
}

func (c instanceClaims) caller(project, binding string, now time.Time) (none cloud.Caller, _ error) {
	vm := c.Google.VM
	ref := cloud.Ref{ProviderID: service.ProviderID("gce://", vm.Project, vm.Zone, vm.Name), ID: vm.ID}
	switch {
	case c.Issuer != googleIssuer || !c.Verified || ref.ProviderID == "" || ref.ID == "":
		return none, cloud.Refuse(cloud.BadAttestation, "the evidence is not a token that Google has issued to a VM")
	case len(c.Audience) != 1 || c.Audience[0] != binding:
		return none, cloud.Refuse(cloud.OtherCluster, "the evidence was made for another cluster or another request")
	case vm.Project != project:
		return none, cloud.Refuse(cloud.OtherAccount,
			"the VM is in the project %s, which is not the masters'; launch it in theirs", vm.Project)
	}
	return cloud.Caller{Identity: strings.ToLower(c.Email), Ref: ref}, cloud.CheckAge(c.IssuedAt.Time(), now)
}

func (s *source) ownProject(ctx context.Context) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.project == "" {
		project, err := s.readProject(ctx)
		if err != nil {
			return "", err
		}
		s.project = strings.TrimSpace(project)
	}
	return s.project, nil
}

const (
	// keysLife is how long a key that Google has withdrawn may still count.
	keysLife = time.Hour
	// keysPause keeps made-up key IDs from causing requests.
	keysPause = 5 * time.Second
)

// keyCache holds Google's keys.
type keyCache struct {
	mu             sync.Mutex
	set            jose.JSONWebKeySet
	fetched, tried time.Time
	// err is why the last try failed.
	err error
}

func (k *keyCache) find(ctx context.Context, client *http.Client, id string) (jose.JSONWebKey, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	known := func() bool { return len(k.set.Key(id)) > 0 && time.Since(k.fetched) < keysLife }
	if !known() && time.Since(k.tried) > keysPause {
		k.err = k.fetch(ctx, client)
		k.tried = time.Now()
	}
	switch {
	case known():
		return k.set.Key(id)[0], nil
	case k.err != nil:
		return jose.JSONWebKey{}, fmt.Errorf("fetching Google's keys: %w", k.err)
	}
	return jose.JSONWebKey{}, cloud.Refuse(cloud.BadAttestation, "the evidence is signed by a key that is not Google's")
}

func (k *keyCache) fetch(ctx context.Context, client *http.Client) error {
	// Others wait for the keys too, so a caller who hangs up must not spoil the try.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), keysPause)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, googleKeys, nil)
	if err != nil {
		return err
	}
	var set jose.JSONWebKeySet
	switch status, body, err := service.ReadReply(client, req); {
	case err != nil:
		return err
	case status != http.StatusOK || json.Unmarshal(body, &set) != nil || len(set.Keys) == 0:
		return fmt.Errorf("%s answers %d %s, without keys", req.URL.Host, status, http.StatusText(status))
	}
	k.set, k.fetched = set, time.Now()
	return nil
}
