package blackbox_test

import (
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"nodeagent/internal/pki"
	"nodeagent/test/fakecloud"
	"nodeagent/test/lab"
	"nodeagent/test/samples"
)

const current = "/opt/kubernetes/releases/current/"

func archive(version string, more map[string]string) string {
	files := map[string]string{
		"kubernetes/server/bin/kube-proxy.tar": "an image",
		"kubernetes/LICENSES":                  fmt.Sprint(samples.Strings(4, 20_000)),
	}
	for _, name := range []string{
		"kubelet", "kube-proxy", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubeadm",
	} {
		files["kubernetes/server/bin/"+name] = name + " " + version
	}
	maps.Copy(files, more)
	return gz(string(lab.Archive(files)))
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func files(served map[string]string, count *atomic.Int32) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		count.Add(1)
		if text, ok := served[r.URL.Path]; ok {
			w.Header().Set("Etag", fmt.Sprintf(`"%x"`, sha1.Sum([]byte(text))))
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(text))
		} else {
			http.NotFound(w, r)
		}
	}
}

func sum(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func release(urls, hash string) string {
	return "SERVER_BINARY_TAR_URL: " + urls + "\nSERVER_BINARY_TAR_HASH: '" + hash + "'\n"
}

func (s *site) listing(dir string) string {
	names, _ := filepath.Glob(s.root + dir + "*")
	return strings.ReplaceAll(strings.Join(names, " "), s.root+dir, "")
}

func TestReleaseWithEachHash(t *testing.T) {
	text := archive("one", nil)
	var requests atomic.Int32
	served := map[string]string{"/k.tar.gz": text, "/k.tar.gz.sha256": sum(text) + "  k.tar.gz\n"}
	url := serve(t, files(served, &requests)) + "/k.tar.gz"
	for _, hash := range []string{
		fmt.Sprintf("%X", sha1.Sum([]byte(text))), sum(text), fmt.Sprintf("%x", sha512.Sum512([]byte(text))), "",
	} {
		s := onFiles(t, nodeDoc+release(url, hash))
		s.run("plan", 0, "release: download "+url)
		s.run("boot", 0, "downloading")
		s.contains("|"+s.listing(current)+"|"+s.read(current+"kubelet"), "|kube-proxy kubelet|kubelet one")
		s.contains(s.read(kubeletUnit), "ExecStart=/opt/kubernetes/releases/")
		before := requests.Load()
		s.run("boot", 0)
		s.run("plan", 0, "No changes.")
		if requests.Load() != before {
			t.Error("a release that is there was fetched again")
		}
	}
	// An image builder gives no role, and the VM later needs no network.
	s := onFiles(t, release(url, sum(text)))
	s.run("boot --only release", 0)
	s.setDoc(masterDoc + release("http://127.0.0.1:1/other-mirror.tar.gz", sum(text)))
	s.run("boot", 0)
	s.contains(s.read(current+"kube-apiserver"), "kube-apiserver one")
}

func TestWrongHashesAndPruning(t *testing.T) {
	served := map[string]string{
		"/1":    archive("one", nil),
		"/2":    archive("two", nil),
		"/3":    archive("three", nil),
		"/page": "<html>",
		"/bare": gz(string(lab.Archive(nil))),
	}
	url := serve(t, files(served, new(atomic.Int32)))
	s := onFiles(t, nodeDoc+release(url+"/absent,"+url+"/page,"+url+"/2,"+url+"/1?signature=hush", sum(served["/1"])))
	p := s.start("boot")
	p.ends(0, "has the hash")
	s.lacks(p.log(), "hush")
	before := s.files()

	s.setDoc(nodeDoc + release(url+"/page,"+url+"/2", sum(served["/3"])))
	s.run("boot", 1, sum(served["/2"]), sum("<html>"), "not "+sum(served["/3"]))
	s.setDoc(nodeDoc + release(url+"/bare", sum(served["/bare"])))
	s.run("boot", 1, "holds no kubelet")
	s.contains(s.read("/etc/motd"), "failed at step release")
	before["/etc/motd"] = s.files()["/etc/motd"]
	s.sameFiles(before)

	for _, name := range []string{"/2", "/3"} {
		s.setDoc(nodeDoc + release(url+name, sum(served[name])))
		s.run("boot --push", 0)
	}
	s.contains(s.read(current+"kubelet")+s.read("/opt/kubernetes/releases/previous/kubelet"),
		"kubelet threekubelet two")
	s.lacks(s.listing("/opt/kubernetes/releases/"), sum(served["/1"])[:40], "partial")
}

func TestNoEntryLandsOutside(t *testing.T) {
	outside := t.TempDir()
	text := archive("one", map[string]string{
		"loopback": "plugin", "../../../escaped": "x", outside + "/absolute": "x", "link": "-> " + outside,
		"link/through": "x", "portmap": "-> /etc/shadow",
	})
	url := serve(t, files(map[string]string{"/v1/cni-v1.tgz": text}, new(atomic.Int32)))
	s := onFiles(t,
		nodeDoc+"CNI_STORAGE_URL_BASE: "+url+"\nCNI_VERSION: v1\nCNI_TAR_PREFIX: cni-\nCNI_SHA1: "+sum(text)+"\n")
	s.run("boot", 0)
	s.contains(s.read("/opt/kubernetes/cni/current/loopback")+s.read("/etc/containerd/config.toml"), "plugin",
		"bin_dir = '/opt/kubernetes/cni/current'")
	for name := range s.files() {
		s.lacks(name, "escaped", "absolute", "link", "portmap")
	}
	if entries, _ := os.ReadDir(outside); len(entries) > 0 {
		t.Errorf("the archive wrote %v", entries)
	}
}

func TestCutAndStalledTransfers(t *testing.T) {
	text := archive("one", nil)
	for _, how := range []string{"cut", "cut with no ranges", "stalled"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			var requests, resumed atomic.Int32
			url := serve(t, func(w http.ResponseWriter, r *http.Request) {
				if requests.Add(1) > 1 {
					if how == "cut with no ranges" {
						r.Header.Del("Range")
					} else if r.Header.Get("Range") == fmt.Sprintf("bytes=%d-", len(text)/2) {
						resumed.Add(1)
					}
					http.ServeContent(w, r, "", time.Time{}, strings.NewReader(text))
					return
				}
				w.Header().Set("Content-Length", fmt.Sprint(len(text)))
				fmt.Fprint(w, text[:len(text)/2])
				w.(http.Flusher).Flush()
				if how == "stalled" {
					<-r.Context().Done()
				}
			})
			s := onFiles(t, nodeDoc+release(url+"/k", sum(text)))
			s.run("boot", 0, "resuming the download")
			s.contains(s.read(current+"kubelet"), "one")
			if requests.Load() != 2 || (resumed.Load() == 1) == (how == "cut with no ranges") {
				t.Errorf("%d requests, of which %d resumed", requests.Load(), resumed.Load())
			}
		})
	}
}

func TestLargeArchiveInLittleMemory(t *testing.T) {
	t.Parallel()
	peak := func(size int) int64 {
		text := gz(string(lab.Archive(map[string]string{"kubelet": strings.Repeat("\x00", size), "kube-proxy": "p"})))
		url := serve(t, files(map[string]string{"/k": text}, new(atomic.Int32)))
		return onFiles(t, nodeDoc+release(url+"/k", sum(text))).peakMiB("boot", 0)
	}
	// The peak includes the binary's own pages, so it is compared with that for a tiny archive.
	if small, large := peak(1), peak(100<<20); large-small > 14 {
		t.Errorf("it took %d MiB, against %d for a tiny archive", large, small)
	}
}

// internet is a proxy behind which one handler plays every HTTPS host, so that
// no name is resolved and nothing leaves this machine.
func (s *site) internet(handler http.HandlerFunc) (proxy string) {
	ca, err := pki.NewCA("internet", time.Now())
	s.must(err)
	s.writeAt(s.dir+"/ca.pem", string(ca.CertPEM()))
	s.env = append(s.env, "SSL_CERT_FILE="+s.dir+"/ca.pem")
	hosts := httptest.NewUnstartedServer(handler)
	hosts.TLS = &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		pair, err := ca.Issue(pki.Spec{Name: "host", Hosts: []string{hello.ServerName}}, time.Now(), time.Hour)
		return &tls.Certificate{Certificate: [][]byte{pair.Cert.Raw}, PrivateKey: pair.Key.Signer}, err
	}}
	hosts.StartTLS()
	s.t.Cleanup(hosts.Close)
	return "HTTPS_PROXY: " + strings.Replace(serve(s.t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Header.Get("Proxy-Authorization") != "Basic "+b64("clerk:hush") {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		inner, _ := net.Dial("tcp", hosts.Listener.Addr().String())
		outer, _, _ := w.(http.Hijacker).Hijack()
		fmt.Fprint(outer, "HTTP/1.1 200 OK\r\n\r\n")
		go io.Copy(inner, outer) //nolint:errcheck // either side ends it
		_, _ = io.Copy(outer, inner)
		outer.Close()
	}), "//", "//clerk:hush@", 1) + "\n"
}

func TestPrivateBuckets(t *testing.T) {
	text := archive("one", nil)
	for cloud, scheme := range map[string]string{fakecloud.GCE: "gs", fakecloud.AWS: "s3"} {
		s := onCloud(t, cloud, "")
		var (
			mu    sync.Mutex
			other string
		)
		objects := map[string]string{"/v1+x/k.tar.gz": text, "/kube-env": nodeDoc + release(
			scheme+"://orchard/moved,https://mirror.test/k.tar.gz,"+scheme+"://orchard/v1+x/k.tar.gz", sum(text))}
		proxy := s.internet(func(w http.ResponseWriter, r *http.Request) {
			switch path := strings.TrimPrefix(r.URL.Path, "/storage/v1/b/orchard/o"); {
			case r.Host == "orchard.s3.us-test-2.amazonaws.com":
				w.Header().Set("X-Amz-Bucket-Region", "eu-test-1")
				w.WriteHeader(http.StatusMovedPermanently)
			case r.Host != "storage.googleapis.com" && r.Host != "orchard.s3.eu-test-1.amazonaws.com":
				mu.Lock()
				defer mu.Unlock()
				other += fmt.Sprintln(r.Host, r.Header)
				http.NotFound(w, r)
			case r.Header.Get("Authorization") != "Bearer "+fakecloud.GoogleToken &&
				!fakecloud.SignedByRole(r, "eu-test-1", nil):
				w.WriteHeader(http.StatusForbidden)
			case path == "/moved":
				http.Redirect(w, r, "https://thief.test/", http.StatusFound)
			default:
				fmt.Fprint(w, objects[path])
			}
		})
		s.setDoc(proxy + "KUBE_ENV_URL: " + scheme + "://orchard/kube-env\n")
		p := s.start("boot")
		p.ends(0)
		s.contains(s.read(current+"kubelet")+other, "kubelet one", "mirror.test")
		s.lacks(other, "thief", "Authorization", "Token")
		s.lacks(p.log()+s.run("plan", 0), "hush")
		s.contains(s.files()["/etc/kubernetes/proxy.env"], "-rw-------", "master.test", "10.244.0.0/16", "10.96.0.0/16",
			"169.254.169.254")
	}
	onFiles(t, nodeDoc+release("gs://orchard/k", sum(text))).run("boot", 2, "this host has none")
}
