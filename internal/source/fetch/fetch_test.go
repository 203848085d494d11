package fetch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/text/problem"
	"nodeagent/test/fakecloud"
	"nodeagent/test/fakecloud/fakeidentity"
)

// connect returns a client on a cloud, or on none, whose requests all go to a handler in memory.
func connect(cloud string, handler http.HandlerFunc) *Client {
	var identity fakeidentity.Source
	if cloud != "" {
		identity = fakeidentity.Of(fakecloud.New(cloud, fakecloud.Data{}))
	}
	client := New(identity, settings.Proxy{})
	for _, scheme := range []string{"http", "https"} {
		client.Transport.RegisterProtocol(scheme, fakecloud.Transport{Handler: handler})
	}
	return client
}

func parse(text string) *url.URL {
	u, _ := url.Parse(text)
	return u
}

func TestBuckets(t *testing.T) {
	for cloud, scheme := range map[string]string{fakecloud.AWS: "s3", fakecloud.GCE: "gs"} {
		bucket := &fakecloud.Bucket{Versioned: true}
		c, ctx, u := connect(cloud, bucket.ServeHTTP), t.Context(), parse(scheme+"://vault/etcd/one")
		bucket.Put("etcd/one", []byte("first"))
		first, firstErr := c.ReadSmall(ctx, u, 100, Small{})
		kept, keptErr := c.ReadSmall(ctx, u, 100, Small{Data: []byte("kept"), ETag: first.ETag})
		uploadErr := c.Upload(ctx, u, io.NewSectionReader(strings.NewReader("second"), 0, 6))
		old, oldErr := c.ReadVersion(ctx, u, 4, first.Version)
		var newest bytes.Buffer
		downloadErr := c.Download(ctx, u, &newest)
		names, listErr := c.List(ctx, parse(scheme+"://vault/etcd/"))
		err := errors.Join(firstErr, keptErr, uploadErr, oldErr, downloadErr, listErr,
			c.Delete(ctx, u), c.Delete(ctx, u))
		got := fmt.Sprintf("%s %s %s %s %s %s", first.Data, kept.Data, old.Data, &newest, names, bucket.Keys())
		if err != nil || got != "first kept firs second [one] []" {
			t.Errorf("%s: got %s, %v", cloud, got, err)
		}
		if err := c.Download(ctx, u, io.Discard); !errors.Is(err, ErrNotFound) {
			t.Errorf("%s: %v", cloud, err)
		}
	}
}

func TestOnlyTheInstancesOwnCloudGetsItsIdentity(t *testing.T) {
	for cloud, scheme := range map[string]string{fakecloud.AWS: "gs", fakecloud.GCE: "s3", "": "s3"} {
		c := connect(cloud, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was asked", r.Host) })
		err := c.Download(t.Context(), parse(scheme+"://vault/one"), io.Discard)
		if !errors.As(err, new(problem.List)) || !strings.Contains(err.Error(), "this host has none") {
			t.Errorf("%s:// on %q: %v", scheme, cloud, err)
		}
	}
}

func TestARefusalHasItsReasonAndNoSecret(t *testing.T) {
	c := connect(fakecloud.GCE, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", "7")
		http.Error(w, "<Error><Code>SlowDown</Code><Signed>"+r.URL.RawQuery+"</Signed></Error>",
			http.StatusTooManyRequests)
	})
	err := c.Download(t.Context(), parse("https://clerk:hush@mirror.test/one?signature=hush"), io.Discard)
	if text := fmt.Sprint(err); !strings.HasSuffix(text, "429 Too Many Requests: SlowDown") ||
		strings.Contains(text, "hush") || new(await.Backoff).Failed(err) != 7*time.Second {
		t.Errorf("got %v", err)
	}
}

func TestARedirectToPlainHTTPIsRefused(t *testing.T) {
	c := connect("", http.RedirectHandler("http://mirror.test/one", http.StatusFound).ServeHTTP)
	err := c.Download(t.Context(), parse("https://mirror.test/one"), io.Discard)
	if !strings.Contains(fmt.Sprint(err), "from HTTPS to plain HTTP") {
		t.Errorf("got %v", err)
	}
}

func TestALargeTransferGetsMoreTime(t *testing.T) {
	for size, want := range map[int64]time.Duration{-1: 15 * time.Minute, 10 << 30: 2048 * time.Second} {
		if got := transferTime(size); got != want {
			t.Errorf("%d bytes get %s", size, got)
		}
	}
}
