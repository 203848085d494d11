package source

import (
	"context"
	"errors"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"

	"nodeagent/internal/metadata/aws"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/service"
)

// Cloud implements service.Identity.
func (*source) Cloud() cloud.Name { return aws.Name }

// Document returns the instance identity document, which is read once.
func (s *source) Document(ctx context.Context) (Document, error) {
	if known := s.document.Load(); known != nil {
		return *known, nil
	}
	doc, err := s.readDocument(ctx)
	if err == nil {
		s.document.Store(&doc)
	}
	return doc, err
}

// RoleCredentials reads the credentials of the instance's IAM role.
func (s *source) RoleCredentials(ctx context.Context) (sdk.Credentials, error) {
	const roles = "iam/security-credentials/"
	names, err := s.metadata(ctx, roles)
	if err != nil {
		return sdk.Credentials{}, err
	}
	role, _, _ := strings.Cut(strings.TrimSpace(string(names)), "\n")
	if role == "" {
		return sdk.Credentials{}, errors.New("the instance needs an IAM role, and has none yet")
	}
	return s.credentialsAt(ctx, roles+role)
}

// InstanceCredentials reads the credentials that EC2 gives to every instance. They prove only which instance it is.
func (s *source) InstanceCredentials(ctx context.Context) (sdk.Credentials, error) {
	return s.credentialsAt(ctx, "identity-credentials/ec2/security-credentials/ec2-instance")
}

func (s *source) credentialsAt(ctx context.Context, path string) (sdk.Credentials, error) {
	body, err := s.metadata(ctx, path)
	if err != nil {
		return sdk.Credentials{}, err
	}
	var keys struct {
		AccessKeyID, SecretAccessKey, Token string
		Expiration                          time.Time
	}
	err = service.DecodeJSON(path, body, &keys)
	return sdk.Credentials{
		AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.Token,
		CanExpire: true, Expires: keys.Expiration,
	}, err
}
