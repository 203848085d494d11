// Package source reads EC2's instance metadata service.
package source

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/aws"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/service"
	"nodeagent/internal/text/pattern"
)

type source struct {
	wire   *service.Wire
	client *imds.Client
	// document is set once it has been read.
	document atomic.Pointer[Document]
}

// Provider finds and opens the source.
func Provider() service.Provider { return service.Provider{Name: aws.Name, Detect: detect, Open: open} }

var ec2UUID = pattern.Lazy(`(?i)^(ec2|[0-9a-f]{4}2[0-9a-f]ec-)`)

func detect(dmi service.DMI) bool {
	vendor := dmi.Get("sys_vendor")
	if slices.Contains([]string{vendor, dmi.Get("bios_vendor"), dmi.Get("board_vendor")}, "Amazon EC2") ||
		strings.HasSuffix(dmi.Get("bios_version"), ".amazon") || strings.HasPrefix(dmi.HypervisorUUID(), "ec2") {
		return true
	}
	// One random UUID in 2048 passes this test, so it counts only where no
	// other vendor is named.
	return (vendor == "" || vendor == "Xen") && ec2UUID().MatchString(dmi.Get("product_uuid"))
}

func open(w *service.Wire, _ rootfs.FS) service.Source {
	return &source{wire: w, client: imds.New(imds.Options{
		HTTPClient:            w.Client(),
		ClientEnableState:     imds.ClientEnabled,
		Retryer:               sdk.NopRetryer{},
		DisableDefaultTimeout: true,
		// Version 1 would hide a token failure, and half works on OpenStack.
		EnableFallback: sdk.FalseTernary,
	})}
}

func (s *source) fetch(ctx context.Context, request func(context.Context) error) ([]byte, error) {
	r, err := s.wire.Call(ctx, service.ReplyTimeout, request)
	return r.Body, err
}

func (s *source) metadata(ctx context.Context, path string) ([]byte, error) {
	return s.fetch(ctx, func(ctx context.Context) error {
		_, err := s.client.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
		return err
	})
}

func (s *source) Get(ctx context.Context, item cloud.Item) ([]byte, error) {
	if item.Kind == cloud.Attribute {
		return s.metadata(ctx, "tags/instance/"+item.Name)
	}
	return s.fetch(ctx, func(ctx context.Context) error {
		_, err := s.client.GetUserData(ctx, &imds.GetUserDataInput{})
		return err
	})
}

func (s *source) Describe(item cloud.Item) string {
	if item.Kind == cloud.Attribute {
		return "the instance tag " + item.Name
	}
	return "a kube-env in the user data"
}

func (s *source) WhyAbsent(ctx context.Context, item cloud.Item) string {
	if item.Kind != cloud.Attribute {
		return ""
	}
	if tags, err := s.metadata(ctx, "tags/instance"); tags != nil || err != nil {
		return ""
	}
	variable := strings.ToUpper(strings.ReplaceAll(item.Name, "-", "_"))
	return "; metadata shows no tags at all, so tags are probably not enabled there: " +
		"put " + variable + " in the kube-env, or turn on " + aws.TagsOption
}

// Document is the instance identity document.
type Document struct{ AccountID, InstanceID, InstanceType, ImageID, AvailabilityZone, Region, PrivateIP string }

func (s *source) readDocument(ctx context.Context) (doc Document, err error) {
	const identity = "instance-identity/document"
	body, err := s.fetch(ctx, func(ctx context.Context) error {
		_, err := s.client.GetDynamicData(ctx, &imds.GetDynamicDataInput{Path: identity})
		return err
	})
	if err == nil {
		err = service.DecodeJSON(identity, body, &doc)
	}
	return doc, err
}

func (s *source) Instance(ctx context.Context) (cloud.Instance, error) {
	doc, err := s.readDocument(ctx)
	if err != nil {
		return cloud.Instance{}, err
	}
	hostname, err := s.metadata(ctx, "local-hostname")
	if err != nil {
		return cloud.Instance{}, err
	}
	// A DHCP option set with several domains puts them all here.
	names := strings.Fields(string(hostname))
	if len(names) == 0 {
		return cloud.Instance{}, errors.New("local-hostname: not there yet")
	}
	ipv6, err := s.metadata(ctx, "ipv6")
	if !bytes.Contains(ipv6, []byte(":")) { // AWS's own mock answers with a listing
		ipv6 = nil
	}
	return cloud.Instance{
		Name: names[0], ID: doc.InstanceID, Type: doc.InstanceType, Zone: doc.AvailabilityZone, Region: doc.Region,
		ProviderID: service.ProviderID("aws:///", doc.AvailabilityZone, doc.InstanceID),
		Image:      doc.ImageID,
		IPs:        append([]string{doc.PrivateIP}, strings.Fields(string(ipv6))...),
	}, err
}
