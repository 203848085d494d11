package metadata

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"
	"sync"
	"time"

	gcemeta "cloud.google.com/go/compute/metadata"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/sys/await"
)

// hangSeconds is how long the server holds a watch. Google's own agent uses the same.
const hangSeconds = 60

type gce struct {
	wire   *wire
	client *gcemeta.Client

	mu         sync.Mutex
	attributes map[string]string // as last seen; nil if not yet
	etag       string
	watchErr   error
	aliasRange []byte
}

type gceInstance struct {
	ID                      json.Number
	Name, Zone, MachineType string
	NetworkInterfaces       []struct {
		IP        string
		IPv6s     []string
		IPAliases []string
		MTU       json.Number
	}
}

func newGCE(w *wire, _ Options) source {
	return &gce{wire: w, client: gcemeta.NewClient(w.client())}
}

func (g *gce) fetch(ctx context.Context, suffix string, timeout time.Duration) (reply, error) {
	return g.wire.call(ctx, timeout, func(ctx context.Context) error {
		_, err := g.client.GetWithContext(ctx, suffix)
		return err
	})
}

// require decodes a document that every instance has.
func (g *gce) require(ctx context.Context, suffix string, timeout time.Duration, into any) (etag string, err error) {
	r, err := g.fetch(ctx, suffix, timeout)
	if err != nil {
		return "", err
	}
	return r.etag, decodeJSON(suffix, r.body, into)
}

func decodeJSON(name string, body []byte, into any) error {
	name, _, _ = strings.Cut(name, "?")
	if body == nil {
		return fmt.Errorf("%s: 404 Not Found", name)
	}
	if err := json.Unmarshal(body, into); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// refresh reads all attributes, after they have changed from lastETag if that
// is set. The directory is watched because a watch on a missing key is refused.
func (g *gce) refresh(ctx context.Context, lastETag string) (etag string, err error) {
	suffix, timeout := "instance/attributes/?recursive=true", replyTimeout
	if lastETag != "" {
		suffix += fmt.Sprintf("&wait_for_change=true&timeout_sec=%d&last_etag=%s", hangSeconds, url.QueryEscape(lastETag))
		timeout = (hangSeconds + 10) * time.Second
	}
	attributes := map[string]string{}
	etag, err = g.require(ctx, suffix, timeout, &attributes)
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil {
		g.attributes, g.etag, g.watchErr = attributes, etag, nil
	} else if lastETag != "" && ctx.Err() == nil {
		g.watchErr = err
	}
	return etag, err
}

func (g *gce) watch(ctx context.Context, changed func()) {
	var backoff await.Backoff
	for pause := time.Duration(0); await.Sleep(ctx, pause); {
		g.mu.Lock()
		before, start := g.etag, time.Now()
		g.mu.Unlock()
		etag, err := g.refresh(ctx, before)
		switch {
		case err != nil:
			pause = backoff.Failed(err)
		case etag != before:
			backoff.Succeeded()
			pause = 0
			changed()
		default: // a server that answers at once with no news must not be hammered
			backoff.Succeeded()
			pause = time.Second - time.Since(start)
		}
	}
}

func (g *gce) forget() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.attributes = nil
}

func (g *gce) get(ctx context.Context, item cloud.Item) ([]byte, error) {
	if item.Kind == cloud.AliasRange {
		return g.firstAlias(ctx)
	}
	g.mu.Lock()
	unread := g.attributes == nil
	g.mu.Unlock()
	if unread {
		if _, err := g.refresh(ctx, ""); err != nil {
			return nil, err
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if value, ok := g.attributes[cmp.Or(item.Name, "kube-env")]; ok {
		return []byte(value), nil
	}
	return nil, g.watchErr
}

// firstAlias asks only until there is one, as a node's pod range never changes.
func (g *gce) firstAlias(ctx context.Context) ([]byte, error) {
	if g.aliasRange != nil {
		return g.aliasRange, nil
	}
	var doc gceInstance
	_, err := g.require(ctx, "instance/?recursive=true", replyTimeout, &doc)
	if nics := doc.NetworkInterfaces; err == nil && len(nics) > 0 && len(nics[0].IPAliases) > 0 {
		g.aliasRange = []byte(nics[0].IPAliases[0])
	}
	return g.aliasRange, err
}

func (g *gce) describe(item cloud.Item) string {
	if item.Kind == cloud.AliasRange {
		return "an alias IP range on the first network interface"
	}
	return "the instance attribute " + cmp.Or(item.Name, "kube-env")
}

func (g *gce) instance(ctx context.Context) (cloud.Instance, error) {
	var doc gceInstance
	if _, err := g.require(ctx, "instance/?recursive=true", replyTimeout, &doc); err != nil {
		return cloud.Instance{}, err
	}
	project, err := g.fetch(ctx, "project/project-id", replyTimeout)
	if err != nil {
		return cloud.Instance{}, err
	}
	if project.absent {
		return cloud.Instance{}, errors.New("project/project-id: 404 Not Found")
	}
	in := cloud.Instance{Name: doc.Name, ID: doc.ID.String()}
	_, in.Zone = path.Split(doc.Zone)
	_, in.Type = path.Split(doc.MachineType)
	in.ProviderID = providerID("gce://", string(project.body), in.Zone, in.Name)
	in.Region = in.Zone[:max(strings.LastIndex(in.Zone, "-"), 0)]
	if len(doc.NetworkInterfaces) > 0 {
		nic := doc.NetworkInterfaces[0]
		mtu, _ := nic.MTU.Int64() // the host's own figure is preferred anyway
		in.IPs, in.MTU = append([]string{nic.IP}, nic.IPv6s...), int(mtu)
	}
	return in, nil
}
