package source

import (
	"fmt"
	"net/http"

	"nodeagent/internal/metadata/service"
)

func (s *source) AskBucket(client *http.Client, req *http.Request) (*http.Response, error) {
	var token struct {
		AccessToken string `json:"access_token"`
	}
	_, err := s.require(req.Context(), "instance/service-accounts/default/token", service.ReplyTimeout, &token)
	if err != nil {
		return nil, fmt.Errorf("the instance needs a service account: %w", err)
	}
	req = service.Retarget(req, "storage.googleapis.com", "/"+req.URL.Host+req.URL.Path)
	req.Header.Set("Authorization", "Bearer "+token.AccessToken)
	return client.Do(req)
}
