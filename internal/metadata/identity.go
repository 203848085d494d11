package metadata

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"nodeagent/internal/text/problem"
)

// GoogleToken returns an access token of the instance's service account.
func (c *Client) GoogleToken(ctx context.Context) (string, error) {
	g, ok := c.source.(*gce)
	if !ok {
		return "", problem.New(problem.Place{}, "a gs:// URL is read with a GCE instance's identity, and this host has none; use https://")
	}
	var token struct {
		AccessToken string `json:"access_token"`
	}
	if _, err := g.require(ctx, "instance/service-accounts/default/token", replyTimeout, &token); err != nil {
		return "", fmt.Errorf("the instance needs a service account: %w", err)
	}
	return token.AccessToken, nil
}

// AWSCredentials returns the keys of the instance's role, and its region.
func (c *Client) AWSCredentials(ctx context.Context) (aws.Credentials, string, error) {
	e, ok := c.source.(*ec2)
	if !ok {
		return aws.Credentials{}, "", problem.New(problem.Place{}, "an s3:// URL is read with an EC2 instance's identity, and this host has none; use https://")
	}
	const roles = "iam/security-credentials/"
	names, err := e.metadata(ctx, roles)
	role, _, _ := strings.Cut(strings.TrimSpace(string(names)), "\n")
	if err == nil && role == "" {
		err = errors.New("the instance needs an IAM role, and has none yet")
	}
	if err != nil {
		return aws.Credentials{}, "", err
	}
	var keys struct{ AccessKeyID, SecretAccessKey, Token string }
	body, err := e.metadata(ctx, roles+role)
	if err == nil {
		err = decodeJSON(roles+role, body, &keys)
	}
	if err != nil {
		return aws.Credentials{}, "", err
	}
	doc, err := e.identity(ctx)
	return aws.Credentials{AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.Token}, doc.Region, err
}

// Publish shows a line outside the VM, on a cloud that has a place for one. On
// GCE that is a guest attribute, which is refused unless those are turned on.
func (c *Client) Publish(ctx context.Context, line string) error {
	g, ok := c.source.(*gce)
	if !ok {
		return nil
	}
	const attribute = "http://169.254.169.254/computeMetadata/v1/instance/guest-attributes/nodeagent/status"
	_, err := g.wire.send(ctx, http.MethodPut, attribute, http.Header{"Metadata-Flavor": {"Google"}}, line)
	return err
}
