package gce

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"nodeagent/internal/cloud"
	"nodeagent/test/fakecloud"
	"nodeagent/test/fakecloud/fakeidentity"
)

func open(api http.HandlerFunc) cloud.Provider {
	identity, _ := fakeidentity.Of(fakecloud.New(fakecloud.GCE, fakecloud.Data{})).Identity().(Identity)
	return New(identity, cloud.NewClient(fakecloud.Transport{Handler: api}))
}

func TestAnUploadDoesNotResumeAtAnotherHost(t *testing.T) {
	for _, location := range []string{"https://other.test/upload", "http://storage.googleapis.com/upload"} {
		requests := 0
		p := open(func(w http.ResponseWriter, _ *http.Request) {
			requests++
			w.Header().Set("Location", location)
		})
		data := bytes.NewReader(make([]byte, cloud.PartSize+1))
		err := p.Objects.Put(t.Context(), "vault", "big", io.NewSectionReader(data, 0, data.Size()))
		if requests != 1 || !strings.Contains(fmt.Sprint(err), "refusing to send") {
			t.Errorf("%s: %d requests, %v", location, requests, err)
		}
	}
}

func TestErrorsHaveTheServersMessage(t *testing.T) {
	bucket := new(fakecloud.Bucket)
	bucket.Deny(http.MethodGet)
	p := open(bucket.ServeHTTP)
	_, getErr := p.Objects.Get(t.Context(), fakecloud.BucketName, "key", cloud.GetOptions{})
	_, listErr := p.Objects.List(t.Context(), fakecloud.BucketName, "")
	for action, err := range map[string]error{"get": getErr, "list": listErr} {
		if !strings.HasPrefix(fmt.Sprint(err), "storage.objects."+action+": 403 Forbidden: Permission denied") {
			t.Errorf("got %v", err)
		}
	}
}

func TestOnlyGooglesKeysAreTrustedAndRarelyFetched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		account := new(fakecloud.Account)
		attestor := open(account.ServeHTTP).Attestor
		claims := fakecloud.Data{Name: "vm", Zone: "us-test1-b", Identity: "a@b"}.Claims("ours", time.Now())
		sameID, otherID := fakecloud.NewSigningKey(), fakecloud.GoogleKey()
		otherID.KeyID = "unknown"
		for token, valid := range map[string]bool{
			fakecloud.Sign(fakecloud.GoogleKey(), claims): true, "junk": false,
			fakecloud.Sign(sameID, claims): false, fakecloud.Sign(otherID, claims): false,
		} {
			_, err := attestor.Verify(t.Context(), []byte(token), "ours")
			if (err == nil) != valid || errors.As(err, new(*cloud.Refusal)) == valid {
				t.Errorf("%.20s: %v", token, err)
			}
		}
		if account.Calls("www") != 1 {
			t.Errorf("the keys were fetched %d times", account.Calls("www"))
		}
	})
}
