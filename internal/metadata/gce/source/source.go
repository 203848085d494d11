// Package source reads GCE's metadata server.
package source

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	gcemeta "cloud.google.com/go/compute/metadata"

	"nodeagent/internal/await"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/gce"
	"nodeagent/internal/metadata/service"
)

// hangSeconds is how long the server holds a watch. Google's own agent uses the same.
const hangSeconds = 60

type source struct {
	wire   *service.Wire
	client *gcemeta.Client

	mu         sync.Mutex
	attributes map[string]string // as last seen; nil if not yet
	etag       string
	watchErr   error
	aliasRange []byte
	project    string
}

type instanceDocument struct {
	ID                             json.Number
	Name, Zone, MachineType, Image string
	NetworkInterfaces              []struct {
		IP        string
		IPv6s     []string
		IPAliases []string
		MTU       json.Number
	}
}

// Provider finds and opens the source.
func Provider() service.Provider { return service.Provider{Name: gce.Name, Detect: detect, Open: open} }

func detect(dmi service.DMI) bool {
	return slices.Contains([]string{"Google Compute Engine", "Google"}, dmi.Get("product_name")) ||
		strings.HasPrefix(dmi.Get("product_serial"), "GoogleCloud-")
}

func open(w *service.Wire, _ rootfs.FS) service.Source {
	return &source{wire: w, client: gcemeta.NewClient(w.Client())}
}

func (s *source) fetch(ctx context.Context, suffix string, timeout time.Duration) (service.Reply, error) {
	return s.wire.Call(ctx, timeout, func(ctx context.Context) error {
		_, err := s.client.GetWithContext(ctx, suffix)
		return err
	})
}

// require decodes a document that every instance has, and returns its ETag.
func (s *source) require(ctx context.Context, suffix string, timeout time.Duration, into any) (string, error) {
	r, err := s.fetch(ctx, suffix, timeout)
	if err != nil {
		return "", err
	}
	return r.ETag, service.DecodeJSON(suffix, r.Body, into)
}

// refresh reads all attributes, after they have changed from lastETag if that
// is set. The directory is watched because a watch on a missing key is refused.
func (s *source) refresh(ctx context.Context, lastETag string) (etag string, err error) {
	suffix, timeout := "instance/attributes/?recursive=true", service.ReplyTimeout
	if lastETag != "" {
		suffix += fmt.Sprintf("&wait_for_change=true&timeout_sec=%d", hangSeconds)
		suffix += "&last_etag=" + url.QueryEscape(lastETag)
		timeout = (hangSeconds + 10) * time.Second
	}
	attributes := map[string]string{}
	etag, err = s.require(ctx, suffix, timeout, &attributes)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.attributes, s.etag, s.watchErr = attributes, etag, nil
	} else if lastETag != "" && ctx.Err() == nil {
		s.watchErr = err
	}
	return etag, err
}

func (s *source) Watch(ctx context.Context, changed func()) {
	var backoff await.Backoff
	for pause := time.Duration(0); await.Sleep(ctx, pause); {
		s.mu.Lock()
		before, start := s.etag, time.Now()
		s.mu.Unlock()
		etag, err := s.refresh(ctx, before)
		switch {
		case err != nil:
			pause = backoff.Failed(err)
		case etag != before:
			backoff.Succeeded()
			pause = 0
			changed()
		default: // a server that answers at once with no change must not be hammered
			backoff.Succeeded()
			pause = time.Second - time.Since(start)
		}
	}
}

func (s *source) Forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.attributes = nil
}

func (s *source) Get(ctx context.Context, item cloud.Item) ([]byte, error) {
	if item.Kind == cloud.AliasRange {
		return s.firstAlias(ctx)
	}
	s.mu.Lock()
	unread := s.attributes == nil
	s.mu.Unlock()
	if unread {
		if _, err := s.refresh(ctx, ""); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if value, ok := s.attributes[cmp.Or(item.Name, "kube-env")]; ok {
		return []byte(value), nil
	}
	return nil, s.watchErr
}

// firstAlias asks only until there is one, as a node's pod range never changes.
func (s *source) firstAlias(ctx context.Context) ([]byte, error) {
	if s.aliasRange != nil {
		return s.aliasRange, nil
	}
	var doc instanceDocument
	_, err := s.require(ctx, "instance/?recursive=true", service.ReplyTimeout, &doc)
	if nics := doc.NetworkInterfaces; err == nil && len(nics) > 0 && len(nics[0].IPAliases) > 0 {
		s.aliasRange = []byte(nics[0].IPAliases[0])
	}
	return s.aliasRange, err
}

func (s *source) Describe(item cloud.Item) string {
	if item.Kind == cloud.AliasRange {
		return "an alias IP range on the first network interface"
	}
	return "the instance attribute " + cmp.Or(item.Name, "kube-env")
}

func (s *source) Instance(ctx context.Context) (cloud.Instance, error) {
	var doc instanceDocument
	if _, err := s.require(ctx, "instance/?recursive=true", service.ReplyTimeout, &doc); err != nil {
		return cloud.Instance{}, err
	}
	project, err := s.readProject(ctx)
	if err != nil {
		return cloud.Instance{}, err
	}
	in := cloud.Instance{Name: doc.Name, ID: doc.ID.String()}
	_, in.Zone = path.Split(doc.Zone)
	_, in.Image = path.Split(doc.Image)
	_, in.Type = path.Split(doc.MachineType)
	in.ProviderID = service.ProviderID("gce://", project, in.Zone, in.Name)
	in.Region = in.Zone[:max(strings.LastIndex(in.Zone, "-"), 0)]
	if len(doc.NetworkInterfaces) > 0 {
		nic := doc.NetworkInterfaces[0]
		mtu, _ := nic.MTU.Int64() // the host's own figure is preferred anyway
		in.IPs, in.MTU = append([]string{nic.IP}, nic.IPv6s...), int(mtu)
	}
	return in, nil
}

func (s *source) readProject(ctx context.Context) (string, error) {
	r, err := s.fetch(ctx, "project/project-id", service.ReplyTimeout)
	if err == nil && r.Absent {
		err = errors.New("project/project-id: 404 Not Found")
	}
	return string(r.Body), err
}

// Publish sets a guest attribute, which is refused unless those are turned on.
func (s *source) Publish(ctx context.Context, line string) error {
	const attribute = "http://169.254.169.254/computeMetadata/v1/instance/guest-attributes/nodeagent/status"
	_, err := s.wire.Send(ctx, http.MethodPut, attribute, http.Header{"Metadata-Flavor": {"Google"}}, line)
	return err
}
