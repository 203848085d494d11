package source

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/gce"
	"nodeagent/internal/metadata/service"
)

// Cloud implements service.Identity.
func (*source) Cloud() cloud.Name { return gce.Name }

// Project returns the ID of the instance's project, which is read once.
func (s *source) Project(ctx context.Context) (string, error) {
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

// AccessToken reads the OAuth token of the instance's service account. The server caches and renews it.
func (s *source) AccessToken(ctx context.Context) (string, error) {
	var token struct {
		AccessToken string `json:"access_token"`
	}
	_, err := s.require(ctx, "instance/service-accounts/default/token", service.ReplyTimeout, &token)
	if err != nil {
		return "", fmt.Errorf("the instance needs a service account: %w", err)
	}
	return token.AccessToken, nil
}

// IdentityToken reads a JWT that Google signs for an audience, and that names the instance.
func (s *source) IdentityToken(ctx context.Context, audience string) ([]byte, error) {
	const path = "instance/service-accounts/default/identity?format=full&audience="
	r, err := s.fetch(ctx, path+url.QueryEscape(audience), service.ReplyTimeout)
	if err == nil && r.Absent {
		err = errors.New("the instance needs a service account, and has none")
	}
	return r.Body, err
}
