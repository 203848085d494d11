package aws

import (
	"bytes"
	"context"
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

const vault = fakecloud.BucketName

func launch(d fakecloud.Data) *fakecloud.Instance { return fakecloud.New(fakecloud.AWS, d) }

func open(instance *fakecloud.Instance, api http.HandlerFunc) cloud.Provider {
	identity, _ := fakeidentity.Of(instance).Identity().(Identity)
	return New(identity, cloud.NewClient(fakecloud.Transport{Handler: api}))
}

func content(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func TestClockSkewIsCorrected(t *testing.T) {
	for _, ahead := range []time.Duration{time.Hour, -time.Hour} {
		instance, bucket, account := launch(fakecloud.Data{}), new(fakecloud.Bucket), new(fakecloud.Account)
		account.Add(instance)
		s3 := open(instance, fakecloud.ClockAhead(bucket, ahead).ServeHTTP).Objects
		if err := s3.Put(t.Context(), vault, "key", content([]byte("value"))); err != nil {
			t.Error(err)
		}
		if keys, err := s3.List(t.Context(), vault, ""); len(keys) != 1 {
			t.Errorf("listed %q, %v", keys, err)
		}
		ec2 := open(instance, fakecloud.ClockAhead(account, ahead).ServeHTTP).Instances
		if found := ec2.Find(t.Context(), []string{"aws:///" + instance.Data().InstanceID()}); !found[0].Running {
			t.Errorf("found %+v", found)
		}
	}
}

func TestAFailedUploadIsAborted(t *testing.T) {
	for _, cancelled := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			bucket, started := new(fakecloud.Bucket), 0
			p := open(launch(fakecloud.Data{}), func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Query().Get("partNumber") != "2" {
					bucket.ServeHTTP(w, r)
					return
				}
				if started = bucket.Unfinished(); cancelled {
					cancel()
				}
				w.WriteHeader(http.StatusInternalServerError)
			})
			err := p.Objects.Put(ctx, vault, "big", content(make([]byte, cloud.PartSize+1)))
			if err == nil || started != 1 || bucket.Unfinished() != 0 || len(bucket.Keys()) != 0 {
				t.Errorf("got %v; %d of %d uploads are left", err, bucket.Unfinished(), started)
			}
		})
	}
}

func TestABucketsRegionIsCheckedAndRemembered(t *testing.T) {
	for region, want := range map[string]string{
		"eu-test-1": "us-test-2 eu-test-1 eu-test-1", "other.test/": "us-test-2 us-test-2",
	} {
		bucket := &fakecloud.Bucket{Region: region}
		var asked []string
		p := open(launch(fakecloud.Data{}), func(w http.ResponseWriter, r *http.Request) {
			asked = append(asked, strings.Split(r.Host, ".")[2])
			bucket.ServeHTTP(w, r)
		})
		for range 2 {
			if _, err := p.Objects.List(t.Context(), vault, ""); (err == nil) != (region == "eu-test-1") {
				t.Errorf("%s: %v", region, err)
			}
		}
		if strings.Join(asked, " ") != want {
			t.Errorf("%s: asked in %q", region, asked)
		}
	}
}

func TestABucketWithADotInItsName(t *testing.T) {
	bucket := &fakecloud.Bucket{Name: "my.vault"}
	err := open(launch(fakecloud.Data{}), bucket.ServeHTTP).Objects.Put(t.Context(), "my.vault", "a/b", content(nil))
	if err != nil || fmt.Sprint(bucket.Keys()) != "[a/b]" {
		t.Errorf("got %v, %q", err, bucket.Keys())
	}
}

func TestCredentialsAreKeptUntilTheyExpireOrAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		instance, bucket := launch(fakecloud.Data{}), new(fakecloud.Bucket)
		p := open(instance, bucket.ServeHTTP)
		list := func(wantErr string, wantReads int) {
			t.Helper()
			_, err := p.Objects.List(t.Context(), vault, "")
			reads := strings.Count(strings.Join(instance.Requests(), " "), "security-credentials/node")
			if !strings.Contains(fmt.Sprint(err), wantErr) || reads != wantReads {
				t.Errorf("got %v after %d reads of the credentials", err, reads)
			}
		}
		list("<nil>", 1)
		bucket.Deny(http.MethodGet)
		list("s3:ListBucket: 403 Forbidden: AccessDenied", 1)
		bucket.Deny()
		list("<nil>", 2)
		time.Sleep(6*time.Hour - 4*time.Minute)
		list("<nil>", 3)
	})
}

func TestCompleteLifecycleAction(t *testing.T) {
	for hook, want := range map[string]string{"drain": "<nil>", "other": "ValidationError", "": "in no group"} {
		instance, account := launch(fakecloud.Data{Hook: hook}), new(fakecloud.Account)
		instance.Announce(fakecloud.Lifecycle, "Terminated")
		account.Add(instance)
		err := open(instance, account.ServeHTTP).Groups.CompleteLifecycleAction(t.Context(), "drain")
		if !strings.Contains(fmt.Sprint(err), want) || instance.Data().Released != (err == nil) {
			t.Errorf("the hook %q: %v", hook, err)
		}
	}
}

func TestAttach(t *testing.T) {
	var asked string
	p := open(launch(fakecloud.Data{ID: "i-0123abcd"}), func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		asked = fmt.Sprintf("%s %s %t", r.Host, body, fakecloud.SignedByRole(r, "us-test-2", body))
		http.Error(w, "<Response><Errors><Error><Code>VolumeInUse</Code><Message>taken</Message></Error></Errors>"+
			"</Response>", http.StatusBadRequest)
	})
	err := p.Volumes.Attach(t.Context(), "vol-0fedcba9")
	if fmt.Sprint(err) != "ec2:AttachVolume: 400 Bad Request: VolumeInUse: taken" ||
		asked != "ec2.us-test-2.amazonaws.com Action=AttachVolume&Device=%2Fdev%2Fsdp&InstanceId=i-0123abcd&"+
			"Version=2016-11-15&VolumeId=vol-0fedcba9 true" {
		t.Errorf("asked %s, and got %v", asked, err)
	}
}
