package metadata

import (
	"bytes"
	"context"
	"errors"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"nodeagent/internal/metadata/cloud"
)

type ec2 struct {
	wire   *wire
	client *imds.Client
}

func newAWS(w *wire, _ Options) source {
	return &ec2{wire: w, client: imds.New(imds.Options{
		HTTPClient:            w.client(),
		ClientEnableState:     imds.ClientEnabled,
		Retryer:               aws.NopRetryer{},
		DisableDefaultTimeout: true,
		// Version 1 would hide a token failure, and half works on OpenStack.
		EnableFallback: aws.FalseTernary,
	})}
}

func (e *ec2) fetch(ctx context.Context, request func(context.Context) error) ([]byte, error) {
	r, err := e.wire.call(ctx, replyTimeout, request)
	return r.body, err
}

func (e *ec2) metadata(ctx context.Context, path string) ([]byte, error) {
	return e.fetch(ctx, func(ctx context.Context) error {
		_, err := e.client.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
		return err
	})
}

func (e *ec2) get(ctx context.Context, item cloud.Item) ([]byte, error) {
	if item.Kind == cloud.Attribute {
		return e.metadata(ctx, "tags/instance/"+item.Name)
	}
	return e.fetch(ctx, func(ctx context.Context) error {
		_, err := e.client.GetUserData(ctx, &imds.GetUserDataInput{})
		return err
	})
}

func (e *ec2) describe(item cloud.Item) string {
	if item.Kind == cloud.Attribute {
		return "the instance tag " + item.Name
	}
	return "a kube-env in the user data"
}

func (e *ec2) whyAbsent(ctx context.Context, item cloud.Item) string {
	if item.Kind != cloud.Attribute {
		return ""
	}
	if tags, err := e.metadata(ctx, "tags/instance"); tags != nil || err != nil {
		return ""
	}
	return "; metadata shows no tags at all, so tags are probably not enabled there: turn on InstanceMetadataTags, or put " +
		strings.ToUpper(strings.ReplaceAll(item.Name, "-", "_")) + " in the kube-env"
}

type identityDocument struct{ InstanceID, InstanceType, AvailabilityZone, Region, PrivateIP string }

func (e *ec2) identity(ctx context.Context) (doc identityDocument, err error) {
	const identity = "instance-identity/document"
	body, err := e.fetch(ctx, func(ctx context.Context) error {
		_, err := e.client.GetDynamicData(ctx, &imds.GetDynamicDataInput{Path: identity})
		return err
	})
	if err == nil {
		err = decodeJSON(identity, body, &doc)
	}
	return doc, err
}

func (e *ec2) instance(ctx context.Context) (cloud.Instance, error) {
	doc, err := e.identity(ctx)
	if err != nil {
		return cloud.Instance{}, err
	}
	hostname, err := e.metadata(ctx, "local-hostname")
	if err != nil {
		return cloud.Instance{}, err
	}
	// A DHCP option set with several domains puts them all here.
	names := strings.Fields(string(hostname))
	if len(names) == 0 {
		return cloud.Instance{}, errors.New("local-hostname: not there yet")
	}
	ipv6, err := e.metadata(ctx, "ipv6")
	if !bytes.Contains(ipv6, []byte(":")) { // AWS's own mock answers with a listing
		ipv6 = nil
	}
	return cloud.Instance{
		Name: names[0], ID: doc.InstanceID, Type: doc.InstanceType, Zone: doc.AvailabilityZone, Region: doc.Region,
		ProviderID: providerID("aws:///", doc.AvailabilityZone, doc.InstanceID),
		IPs:        append([]string{doc.PrivateIP}, strings.Fields(string(ipv6))...),
	}, err
}
