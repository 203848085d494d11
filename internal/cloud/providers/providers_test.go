package providers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"nodeagent/internal/cloud"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/test/fakecloud"
	"nodeagent/test/fakecloud/fakeidentity"
)

const vault = fakecloud.BucketName

var roles = map[string]string{
	fakecloud.AWS: "arn:aws:iam::" + fakecloud.AWSAccount + ":role/nodes",
	fakecloud.GCE: "nodes@orchard.iam.gserviceaccount.com",
}

// world is one cloud, and the APIs as its first instance sees them.
type world struct {
	*testing.T
	cloud.Provider
	name    string
	bucket  fakecloud.Bucket
	account fakecloud.Account
	serial  int

	mu sync.Mutex
	// fault sees each request first, and reports whether it has answered it.
	fault func(http.ResponseWriter, *http.Request) bool
}

func (w *world) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.fault != nil && w.fault(out, r):
	case slices.Contains(fakecloud.APIHosts(), r.Host):
		w.account.ServeHTTP(out, r)
	default:
		w.bucket.ServeHTTP(out, r)
	}
}

func (w *world) launch(d fakecloud.Data) (*fakecloud.Instance, cloud.Provider) {
	w.serial++
	d.Name, d.IP = fmt.Sprint("vm", w.serial), fmt.Sprint("10.0.0.", w.serial)
	d.Serial, d.Identity = w.serial, roles[w.name]
	instance := fakecloud.New(w.name, d)
	w.account.Add(instance)
	return instance, Open(fakeidentity.Of(instance).Identity(), cloud.NewClient(fakecloud.Transport{Handler: w}))
}

func (w *world) providerID(instance *fakecloud.Instance) string {
	d := instance.Data()
	if w.name == fakecloud.AWS {
		return "aws:///" + d.Zone + "/" + d.InstanceID()
	}
	return "gce://" + fakecloud.GCEProject + "/" + d.Zone + "/" + d.Name
}

func onEachCloud(t *testing.T, test func(*world)) {
	for name := range roles {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := &world{T: t, name: name}
				_, w.Provider = w.launch(fakecloud.Data{})
				test(w)
			})
		})
	}
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) put(ctx context.Context, key string, data []byte) error {
	return w.Objects.Put(ctx, vault, key, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))))
}

func (w *world) get(key string, options cloud.GetOptions) (string, *cloud.Object) {
	w.Helper()
	object, err := w.Objects.Get(w.Context(), vault, key, options)
	w.must(err)
	defer object.Body.Close()
	data, err := io.ReadAll(object.Body)
	w.must(err)
	return string(data), object
}

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return data
}

func isPart(r *http.Request) bool {
	return r.URL.Query().Has("partNumber") || r.URL.Query().Has("upload_id")
}

func TestTraitsAndAPIsAgree(t *testing.T) {
	for _, traits := range clouds.All() {
		var p cloud.Provider
		if name := string(traits.Name); roles[name] != "" {
			p = Open(fakeidentity.Of(fakecloud.New(name, fakecloud.Data{})).Identity(), nil)
		}
		got := []bool{p.Objects != nil, p.Volumes != nil, p.Attestor != nil, p.Instances != nil}
		attests := traits.Identity != nil
		want := []bool{traits.Bucket.Scheme != "", traits.VolumeName != nil, attests, attests}
		if !slices.Equal(got, want) {
			t.Errorf("%s has the APIs %v, and its traits need %v", traits.Name, got, want)
		}
	}
	if p := Open(nil, nil); p != (cloud.Provider{}) {
		t.Errorf("a host without an identity has %v", p)
	}
}

func TestObjects(t *testing.T) {
	onEachCloud(t, func(w *world) {
		w.bucket.Versioned, w.bucket.Page, w.bucket.Region = true, 2, "eu-test-1"
		const key = "etcd/a+b c%.db"
		w.must(w.put(w.Context(), key, []byte("first")))
		_, first := w.get(key, cloud.GetOptions{})
		w.must(w.put(w.Context(), key, []byte("second")))
		for options, want := range map[cloud.GetOptions]string{
			{}: "second", {Version: first.Version}: "first", {Offset: 2}: "cond", {IfNoneMatch: first.ETag}: "second",
		} {
			got, object := w.get(key, options)
			if got != want || object.Size != int64(len(want)) || (object.ContentRange != "") != (options.Offset > 0) {
				w.Errorf("%+v: got %q, %+v", options, got, object)
			}
		}
		_, second := w.get(key, cloud.GetOptions{})
		_, err := w.Objects.Get(w.Context(), vault, key, cloud.GetOptions{IfNoneMatch: second.ETag})
		if !errors.Is(err, cloud.ErrNotModified) {
			w.Errorf("an unchanged object: %v", err)
		}
		for _, name := range []string{"etcd/b", "etcd/c", "etcd/d", "other"} {
			w.must(w.put(w.Context(), name, nil))
		}
		w.must(w.Objects.Delete(w.Context(), vault, key))
		keys, err := w.Objects.List(w.Context(), vault, "etcd/")
		if strings.Join(keys, " ") != "etcd/b etcd/c etcd/d" {
			w.Errorf("listed %q, %v", keys, err)
		}
		if _, err := w.Objects.Get(w.Context(), vault, key, cloud.GetOptions{}); !errors.Is(err, cloud.ErrNotFound) {
			w.Errorf("a deleted object: %v", err)
		}
	})
}

func TestLargeObjectsAreSentInParts(t *testing.T) {
	data := random(2*cloud.PartSize + 12345)
	onEachCloud(t, func(w *world) {
		for size, least := range map[int]int{cloud.PartSize - 1: 0, cloud.PartSize: 1, len(data): 3} {
			parts := 0
			w.fault = func(_ http.ResponseWriter, r *http.Request) bool {
				if r.ContentLength > cloud.PartSize+4096 {
					w.Errorf("one request has %d bytes", r.ContentLength)
				}
				if isPart(r) {
					parts++
				}
				return false
			}
			w.must(w.put(w.Context(), "big", data[:size]))
			if !bytes.Equal(w.bucket.Get("big"), data[:size]) || parts < least || w.bucket.Unfinished() != 0 {
				w.Errorf("%d bytes arrived as %d, in %d parts", size, len(w.bucket.Get("big")), parts)
			}
		}
	})
}

func TestAThrottledPartIsSentAgainAfterRetryAfter(t *testing.T) {
	data := random(cloud.PartSize + 1)
	onEachCloud(t, func(w *world) {
		var refused, last time.Time
		w.fault = func(out http.ResponseWriter, r *http.Request) bool {
			if last = time.Now(); !isPart(r) || !refused.IsZero() {
				return false
			}
			refused = last
			out.Header().Set("Retry-After", "23")
			out.WriteHeader(http.StatusServiceUnavailable)
			return true
		}
		w.must(w.put(w.Context(), "big", data))
		if !bytes.Equal(w.bucket.Get("big"), data) || last.Sub(refused) != 23*time.Second {
			w.Errorf("%d bytes arrived, %s after the refusal", len(w.bucket.Get("big")), last.Sub(refused))
		}
	})
}

func TestDamageInTransitStoresNothing(t *testing.T) {
	data := random(cloud.PartSize + 4096)
	onEachCloud(t, func(w *world) {
		w.fault = func(_ http.ResponseWriter, r *http.Request) bool {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(bytes.Replace(body, data[100:116], make([]byte, 16), 1)))
			return false
		}
		for _, size := range []int{4096, len(data)} {
			err := w.put(w.Context(), "damaged", data[:size])
			if err == nil || !strings.Contains(err.Error(), "400") || len(w.bucket.Keys())+w.bucket.Unfinished() != 0 {
				w.Errorf("%d bytes: %v; the bucket has %q", size, err, w.bucket.Keys())
			}
		}
	})
}

func TestInstances(t *testing.T) {
	onEachCloud(t, func(w *world) {
		var ids []string
		for _, state := range []fakecloud.State{
			fakecloud.Running, fakecloud.Stopped, fakecloud.Deleted, fakecloud.Unlisted,
		} {
			instance, _ := w.launch(fakecloud.Data{State: state})
			ids = append(ids, w.providerID(instance))
		}
		found := w.Instances.Find(w.Context(), append(ids, "other://vm"))
		if vm := found[0]; !vm.Running || vm.ProviderID != ids[0] || !strings.HasPrefix(vm.Name, "vm2") ||
			fmt.Sprint(slices.Compact(vm.Addresses)) != "[10.0.0.2 203.0.113.2]" {
			w.Errorf("the running VM is %+v", vm)
		}
		if found[1].Running || found[1].ID == "" {
			w.Errorf("the stopped VM is %+v", found[1])
		}
		for _, gone := range found[2:4] {
			if gone.ID != "" || gone.Err != nil {
				w.Errorf("a VM that is gone is %+v", gone)
			}
		}
		if !errors.Is(found[4].Err, cloud.ErrNotOurs) {
			w.Errorf("another cloud's VM is %+v", found[4])
		}
	})
}

func TestAnOutageIsNotAnEmptyAnswer(t *testing.T) {
	onEachCloud(t, func(w *world) {
		instance, _ := w.launch(fakecloud.Data{})
		for _, status := range []int{http.StatusOK, http.StatusNotFound, http.StatusForbidden, http.StatusBadGateway} {
			for _, body := range []string{"", "{}", "<html>a proxy</html>"} {
				w.fault = func(out http.ResponseWriter, _ *http.Request) bool {
					out.WriteHeader(status)
					fmt.Fprint(out, body)
					return true
				}
				_, err := w.Objects.List(w.Context(), vault, "")
				found := w.Instances.Find(w.Context(), []string{w.providerID(instance)})
				if found[0].Err == nil || err == nil {
					w.Errorf("%d %q: the look-up gave %v, and the listing %v", status, body, found[0].Err, err)
				}
			}
		}
	})
}

func TestAttestation(t *testing.T) {
	onEachCloud(t, func(w *world) {
		verify := func(d fakecloud.Data, binding string, age time.Duration) (cloud.Caller, string) {
			_, node := w.launch(d)
			attestation, err := node.Attestor.Attestation(w.Context(), "ours")
			w.must(err)
			time.Sleep(age)
			caller, err := w.Attestor.Verify(w.Context(), attestation, binding)
			if refusal, ok := errors.AsType[*cloud.Refusal](err); ok {
				return caller, refusal.Reason
			}
			w.must(err)
			return caller, ""
		}
		caller, reason := verify(fakecloud.Data{}, "ours", time.Minute)
		if found := w.Instances.Find(w.Context(), []string{caller.ProviderID})[0]; reason != "" ||
			caller.Identity != roles[w.name] || !found.Is(caller.Ref) || !strings.HasPrefix(found.Name, "vm2") {
			w.Errorf("got %+v, %q, which is %+v", caller, reason, found)
		}
		if _, reason := verify(fakecloud.Data{}, "theirs", 0); reason == "" {
			w.Error("another binding is accepted")
		}
		if _, reason := verify(fakecloud.Data{}, "ours", 6*time.Minute); reason != cloud.ExpiredAttestation {
			w.Errorf("an old attestation: %q", reason)
		}
		if _, reason := verify(fakecloud.Data{Owner: "999999999999"}, "ours", 0); reason != cloud.OtherAccount {
			w.Errorf("another account: %q", reason)
		}
	})
}

func TestTheEnvironmentChangesNoEndpointOrCredentials(t *testing.T) {
	for name := range strings.FieldsSeq(`AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3 AWS_ENDPOINT_URL_EC2 AWS_REGION
		AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_PROFILE GOOGLE_APPLICATION_CREDENTIALS STORAGE_EMULATOR_HOST
		GOOGLE_CLOUD_UNIVERSE_DOMAIN`) {
		t.Setenv(name, "https://elsewhere.test")
	}
	t.Setenv("GOOGLE_API_USE_MTLS_ENDPOINT", "always")
	onEachCloud(t, func(w *world) {
		instance, _ := w.launch(fakecloud.Data{})
		w.must(w.put(w.Context(), "key", []byte("value")))
		w.must(w.Instances.Find(w.Context(), []string{w.providerID(instance)})[0].Err)
	})
}
