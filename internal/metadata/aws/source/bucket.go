package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"nodeagent/internal/metadata/service"
	"nodeagent/internal/text/pattern"
)

// ReadBucket asks in the instance's region, and then in the one that S3 names.
func (s *source) ReadBucket(client *http.Client, req *http.Request) (*http.Response, error) {
	resp, err := s.sendSigned(client, req, "")
	if err != nil {
		return nil, err
	}
	region := resp.Header.Get("X-Amz-Bucket-Region")
	if resp.StatusCode < http.StatusMovedPermanently || region == "" {
		return resp, nil
	}
	resp.Body.Close()
	return s.sendSigned(client, req, region)
}

var regionName = pattern.Lazy(`^[a-z]+(-[a-z]+)+-\d+$`)

func (s *source) sendSigned(client *http.Client, req *http.Request, region string) (*http.Response, error) {
	ctx := req.Context()
	keys, err := s.credentials(ctx)
	if err != nil {
		return nil, err
	}
	doc, err := s.identity(ctx)
	if err != nil {
		return nil, err
	}
	region = cmp.Or(region, doc.Region)
	if !regionName().MatchString(region) { // it becomes part of a host name
		return nil, fmt.Errorf("%.80q is not an AWS region", region)
	}
	host := "s3." + region + ".amazonaws.com"
	if strings.HasPrefix(region, "cn-") {
		host += ".cn"
	}
	if bucket := req.URL.Host; strings.ContainsAny(bucket, "._") { // no certificate covers such a name
		req = service.Retarget(req, host, "/"+bucket+req.URL.Path)
	} else {
		req = service.Retarget(req, bucket+"."+host, req.URL.Path)
	}
	const emptyBody = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	req.Header.Set("X-Amz-Content-Sha256", emptyBody)
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	if err := signer.SignHTTP(ctx, keys, req, emptyBody, "s3", region, time.Now()); err != nil {
		return nil, err
	}
	return client.Do(req)
}

// credentials returns the keys of the instance's role.
func (s *source) credentials(ctx context.Context) (sdk.Credentials, error) {
	const roles = "iam/security-credentials/"
	names, err := s.metadata(ctx, roles)
	if err != nil {
		return sdk.Credentials{}, err
	}
	role, _, _ := strings.Cut(strings.TrimSpace(string(names)), "\n")
	if role == "" {
		return sdk.Credentials{}, errors.New("the instance needs an IAM role, and has none yet")
	}
	body, err := s.metadata(ctx, roles+role)
	if err != nil {
		return sdk.Credentials{}, err
	}
	var keys struct{ AccessKeyID, SecretAccessKey, Token string }
	err = service.DecodeJSON(roles+role, body, &keys)
	return sdk.Credentials{
		AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.Token,
	}, err
}
