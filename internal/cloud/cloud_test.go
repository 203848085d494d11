package cloud

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"nodeagent/internal/await"
	"nodeagent/test/fakecloud"
)

func get(ctx context.Context, client *http.Client, url string) (int, error) {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	status, _, err := ReadReply(client, req)
	return status, err
}

func throttled(retryAfter string) *http.Client {
	return NewClient(fakecloud.Transport{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(http.StatusServiceUnavailable)
	})})
}

func TestRetryAfterHoldsBackTheNextRequestToThatHost(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"7": 7 * time.Second, "Sat, 01 Jan 2000 00:00:09 GMT": 9 * time.Second, "86400": time.Minute,
		"": 0, "soon": 0, "-3": 0,
	} {
		synctest.Test(t, func(t *testing.T) {
			client, start := throttled(header), time.Now()
			for _, step := range []struct {
				host  string
				after time.Duration
			}{{"one.test", 0}, {"two.test", 0}, {"one.test", want}} {
				_, err := get(t.Context(), client, "https://"+step.host)
				if waited := time.Since(start); err != nil || waited != step.after {
					t.Errorf("%q: %s was asked after %s, not %s (%v)", header, step.host, waited, step.after, err)
				}
			}
		})
	}
}

func TestAPauseBeyondTheDeadlineFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		client := throttled("8")
		_, first := get(ctx, client, "https://one.test")
		_, err := get(ctx, client, "https://one.test")
		if first != nil || ctx.Err() != nil || new(await.Backoff).Failed(err) != 8*time.Second {
			t.Errorf("got %v, then %v", first, err)
		}
	})
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	client := NewClient(fakecloud.Transport{Handler: http.RedirectHandler("https://other.test", http.StatusFound)})
	if status, err := get(t.Context(), client, "https://one.test"); status != http.StatusFound {
		t.Errorf("got %d, %v", status, err)
	}
}

func TestStatusError(t *testing.T) {
	err := StatusError(http.StatusNotFound, http.Header{"Retry-After": {"6"}}, "NoSuchKey", "", "gone")
	if err.Error() != "404 Not Found: NoSuchKey: gone" || !errors.Is(err, ErrNotFound) ||
		new(await.Backoff).Failed(err) != 6*time.Second {
		t.Errorf("got %v", err)
	}
	if err := StatusError(http.StatusForbidden, nil); errors.Is(err, ErrNotFound) || err.Error() != "403 Forbidden" {
		t.Errorf("got %v", err)
	}
}

func TestCheckAge(t *testing.T) {
	now := time.Now()
	for seconds, valid := range map[time.Duration]bool{0: true, 300: true, -300: true, 301: false, -301: false} {
		if err := CheckAge(now.Add(seconds*time.Second), now); (err == nil) != valid {
			t.Errorf("%d seconds: %v", seconds, err)
		}
	}
}

func TestFoundIs(t *testing.T) {
	for ids, want := range map[[2]string]bool{{"a", "a"}: true, {"a", ""}: true, {"a", "b"}: false, {"", ""}: false} {
		if got := (Found{VM: VM{Ref: Ref{ID: ids[0]}}}).Is(Ref{ID: ids[1]}); got != want {
			t.Errorf("%q: %t", ids, got)
		}
	}
}
