package lab

// This file plays the servers from which the provisioning script downloads. Its versions, paths and hashes are
// written down from upstream's own release scripts and manifests. Never derive them from internal/upstream or
// from the script: a mistake there would be copied here, and no test could fail.

import (
	"context"
	"crypto/sha256"
	_ "embed" // for the layout script
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"nodeagent/test/tools"
)

// upstreamLayout lays the binaries out as upstream publishes them.
//
//go:embed upstream.sh
var upstreamLayout string

// upstreamBinaries names the binaries that upstream.sh takes, by the folder in which it expects them.
var upstreamBinaries = map[string]string{
	"kubernetes-1.37.2": "kubelet kube-proxy kube-apiserver kube-controller-manager kube-scheduler kubectl",
	"containerd-2.4.2":  "containerd containerd-shim-runc-v2 ctr",
	"runc-1.5.4":        "runc",
	"cni-1.9.1":         "bridge host-local loopback portmap",
	"etcd-3.5.37":       "etcd etcdctl etcdutl",
	"etcd-3.6.17":       "etcd etcdctl etcdutl",
	"etcd-3.7.4":        "etcd etcdctl etcdutl",
}

// Hosts to which github.com and registry.k8s.io redirect.
const (
	githubAssets    = "release-assets.githubusercontent.com"
	registryBackend = "us-west2-docker.pkg.dev"
)

// upstreamServer answers under the real host names, and serves only the files that upstream publishes.
type upstreamServer struct {
	// dir has each file as www/HOST/PATH, and the file hashes, which upstream.sh describes.
	dir      string
	registry Registry

	mu       sync.Mutex
	notFound []string
}

// serveUpstream starts the server for the hosts that are launched from now on. If tools.Full is set, it serves
// binaries that are built from upstream's source. Otherwise it serves Debian's containerd, and stand-ins.
func (l *Lab) serveUpstream() (*upstreamServer, error) {
	key := sha256.Sum256(fmt.Append(nil, upstreamLayout, upstreamBinaries, tools.Full))
	dir, err := tools.Cached(fmt.Sprintf("upstream-%.4x", key), func(dir string) error {
		return l.image.layOutUpstream(l.ctx, dir)
	})
	if err != nil {
		return nil, err
	}
	busybox, err := l.image.busyboxFiles(l.ctx)
	if err != nil {
		return nil, err
	}
	s := &upstreamServer{dir: dir}
	s.registry.Image("k8s-artifacts-prod/images/pause:3.10.2",
		map[string]any{"Env": []string{"PATH=/bin"}, "Entrypoint": pauseCommand, "User": "65535:65535"},
		s.registry.Layer(Archive(busybox)))
	return s, l.ServeWeb(s,
		"dl.k8s.io", "artifacts.k8s.io", "github.com", githubAssets, "registry.k8s.io", registryBackend)
}

func (i *Image) layOutUpstream(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir+"/bin", 0o755); err != nil {
		return err
	}
	for release, binaries := range upstreamBinaries {
		var err error
		switch project, version, _ := strings.Cut(release, "-"); {
		case tools.Full:
			var built string
			built, err = buildRelease(ctx, project, version)
			err = errors.Join(err, os.Symlink(built, dir+"/bin/"+release))
		case project == "containerd": // the script runs it, to pull the pause image
			err = os.Symlink(i.readyMade+"/usr/bin", dir+"/bin/"+release)
		default:
			says := map[string]string{"kubernetes": "Kubernetes v", "runc": "runc version "}[project] + version
			for name := range strings.FieldsSeq(binaries) {
				err = errors.Join(err, writeFile(dir+"/bin/"+release+"/"+name, "#!/bin/sh\necho "+says+"\n"))
			}
		}
		if err != nil {
			return err
		}
	}
	_, err := tools.Run(ctx, "bash", "-c", upstreamLayout, "upstream.sh", dir, runtime.GOARCH)
	return err
}

// buildRelease returns the directory of a release's real binaries.
func buildRelease(ctx context.Context, project, version string) (string, error) {
	return map[string]func(context.Context, string) (string, error){
		"kubernetes": tools.Kubernetes, "containerd": tools.Containerd, "runc": tools.Runc, "cni": tools.CNIPlugins,
		"etcd": tools.Etcd,
	}[project](ctx, version)
}

func (s *upstreamServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const assets = "/github-production-release-asset"
	file := filepath.Join(s.dir, "www", r.Host, filepath.Clean(r.URL.Path))
	switch r.Host {
	case "registry.k8s.io":
		path := strings.Replace(r.URL.Path, "/v2/", "/v2/k8s-artifacts-prod/images/", 1)
		http.Redirect(w, r, "https://"+registryBackend+path, http.StatusTemporaryRedirect)
		return
	case registryBackend:
		s.registry.ServeHTTP(w, r)
		return
	case githubAssets:
		file = filepath.Join(s.dir, "www/github.com", filepath.Clean(strings.TrimPrefix(r.URL.Path, assets)))
	}
	switch info, err := os.Stat(file); {
	case err != nil || info.IsDir():
		s.mu.Lock()
		s.notFound = append(s.notFound, r.Host+r.URL.Path)
		s.mu.Unlock()
		http.NotFound(w, r)
	case r.Host == "github.com":
		http.Redirect(w, r, "https://"+githubAssets+assets+r.URL.Path, http.StatusFound)
	default:
		http.ServeFile(w, r, file)
	}
}

// missed returns an error that lists the files that were requested and that upstream does not publish.
func (s *upstreamServer) missed() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.notFound) == 0 {
		return nil
	}
	return fmt.Errorf("upstream does not publish %s", strings.Join(slices.Compact(s.notFound), ", "))
}

// replaceHashes replaces each hash that upstream publishes with the hash of the file that is served in its place.
// A hash in the script that differs from upstream's is not replaced, so its download fails.
func (s *upstreamServer) replaceHashes(script string) (string, error) {
	hashes, err := os.ReadFile(s.dir + "/hashes")
	return strings.NewReplacer(strings.Fields(string(hashes))...).Replace(script), err
}
