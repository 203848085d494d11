package tools

import (
	"context"
	"os/exec"
	"strings"

	"nodeagent/internal/upstream"
)

// CoreDNS returns the path of a static CoreDNS. It is built from the source of the release that the agent deploys.
// That is slow, so unless Full is set, conda-forge's older build is used where micromamba is installed.
func CoreDNS(ctx context.Context) (string, error) {
	if _, err := exec.LookPath("micromamba"); err == nil && !Full {
		dir, err := fromConda(ctx, "coredns", "coredns=1.8.4")
		return dir + "/bin/coredns", err
	}
	const module = "github.com/coredns/coredns"
	s := source{modules: []string{module + "@" + upstream.CoreDNS.Tag}, programs: map[string]string{"coredns": module}}
	dir, err := s.cached(ctx, "coredns-"+strings.TrimPrefix(upstream.CoreDNS.Tag, "v"))
	return dir + "/coredns", err
}
