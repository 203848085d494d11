package conformance_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"

	"nodeagent/test/lab"
	"nodeagent/test/tools"
)

const (
	registryHost = "registry.k8s.io"
	packages     = "bash-static,bind9-dnsutils,busybox-static,curl,iproute2,netcat-openbsd,nginx,openssl,socat"
)

// standIn is what is served in place of one of the suite's images.
type standIn struct {
	layers          string
	entrypoint, cmd []string
	user            string
}

var (
	agnhost   = standIn{layers: "debian tools agnhost", entrypoint: []string{"/agnhost"}, cmd: []string{"pause"}}
	webserver = []string{"/agnhost", "test-webserver"}
)

// standIns has them by their names without a tag.
var standIns = map[string]standIn{
	"e2e-test-images/agnhost":           agnhost,
	"e2e-test-images/glibc-dns-testing": {layers: agnhost.layers, cmd: []string{"/agnhost", "pause"}},
	"e2e-test-images/nginx":             {layers: "debian tools", cmd: []string{"nginx", "-g", "daemon off;"}},
	"e2e-test-images/busybox":           {layers: "busybox", cmd: []string{"sh"}},
	"e2e-test-images/nonroot":           {layers: "busybox", cmd: []string{"sh"}, user: "1234"},
	"e2e-test-images/nonewprivs":        {layers: "busybox nonewprivs", cmd: []string{"/usr/local/bin/nnp"}},
	"e2e-test-images/kitten":            {layers: "agnhost kitten", entrypoint: webserver},
	"e2e-test-images/nautilus":          {layers: "agnhost nautilus", entrypoint: webserver},
	"e2e-test-images/sample-apiserver": {
		layers: "busybox sample-apiserver", entrypoint: []string{"/sample-apiserver"},
	},

	"etcd":            {layers: "busybox etcd", cmd: []string{"etcd"}},
	"coredns/coredns": {layers: "coredns", entrypoint: []string{"/coredns"}},
	"pause": {layers: "busybox", user: "65535:65535", entrypoint: []string{
		"busybox", "sh", "-c", "trap 'exit 0' TERM INT; while :; do sleep 3600 & wait; done",
	}},
}

func layers(ctx context.Context, programs string) string {
	debian := must(lab.DebianRoot(ctx, "bookworm", packages, func(string) error { return nil }))
	etcd := must(tools.Etcd(ctx, tools.EtcdSteps[len(tools.EtcdSteps)-1])) + "/etcd"
	args := []string{debian, programs, etcd, must(tools.CoreDNS(ctx))}
	sum := sha256.Sum256(fmt.Append(must(os.ReadFile("layers.sh")), args))
	return must(tools.Cached(fmt.Sprintf("layers-%.4x", sum), func(dir string) error {
		_, err := tools.Run(ctx, append([]string{"./layers.sh", dir}, args...)...)
		return err
	}))
}

// newRegistry serves a stand-in for each of some images that has one.
func newRegistry(layerDir string, images []string) *lab.Registry {
	registry, added := new(lab.Registry), map[string]lab.Blob{}
	for _, image := range images {
		image = strings.TrimPrefix(image, registryHost+"/")
		name, _, _ := strings.Cut(image, ":")
		s, has := standIns[name]
		if !has {
			continue
		}
		var blobs []lab.Blob
		for layer := range strings.FieldsSeq(s.layers) {
			if added[layer].Size == 0 {
				added[layer] = registry.Layer(must(os.ReadFile(layerDir + "/" + layer + ".tar")))
			}
			blobs = append(blobs, added[layer])
		}
		registry.Image(image, map[string]any{
			"Entrypoint": s.entrypoint, "Cmd": s.cmd, "User": s.user,
			"Env": []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/busybox"},
		}, blobs...)
	}
	return registry
}
