package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/pki"
)

func postTo(ctx context.Context, code int, body string) (Answer, error) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}))
	defer server.Close()
	return post(ctx, server.Client(), server.Listener.Addr().String(), Envelope{})
}

func TestTheJoinServicesAnswers(t *testing.T) {
	if answer, err := postTo(t.Context(), 200, `{"certificate": "cGVhcg=="}`); string(answer.Certificate) != "pear" {
		t.Errorf("admitted: got %+v and %v", answer, err)
	}
	_, err := postTo(t.Context(), 403, `{"message": "wrong role"}`)
	if !errors.Is(err, ErrRefused) || err.Error() != "the master refuses this VM: wrong role" {
		t.Errorf("refused: got %v", err)
	}
	if _, err := postTo(t.Context(), 200, `{"certi`); err == nil {
		t.Error("an answer that was cut short was accepted")
	}
}

func TestTheJoinServicesRetryAfterIsObeyed(t *testing.T) {
	err := new(Applicant).Attempt("n", func(Request, *pki.Key) error {
		_, err := postTo(t.Context(), 429, `{"message": "busy"}`)
		return err
	})
	if pause := new(await.Backoff).Failed(err); pause != 7*time.Second || errors.Is(err, ErrRefused) {
		t.Errorf("got %v and a pause of %s", err, pause)
	}
}
