package source

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"nodeagent/internal/metadata/aws"
)

// slot is the last that EC2 advises for a data volume, so no image is likely to use it. Linux names the disk otherwise.
const slot = "/dev/sdp"

func (s *source) AskToAttach(ctx context.Context, client *http.Client, volume string) (*http.Response, error) {
	// The keys are asked for anew, as the role may be given or mended while the master waits.
	keys, err := s.credentials(ctx)
	if err != nil {
		return nil, err
	}
	doc, err := s.identity(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkRegion(doc.Region); err != nil {
		return nil, err
	}
	form := url.Values{
		"Action": {"AttachVolume"}, "Version": {"2016-11-15"},
		"VolumeId": {volume}, "InstanceId": {doc.InstanceID}, "Device": {slot},
	}.Encode()
	endpoint := "https://ec2." + doc.Region + "." + aws.Domain(doc.Region) + "/"
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, strings.NewReader(form))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(form)))
	if err := v4.NewSigner().SignHTTP(ctx, keys, req, hash, "ec2", doc.Region, time.Now()); err != nil {
		return nil, err
	}
	return client.Do(req)
}
