package settings

import (
	"cmp"
	"errors"
	"runtime"
	"strings"

	"nodeagent/internal/config/kubeenv"
)

func (r *resolver) finishArchives() {
	s := &r.Software
	if len(s.CNI.Mirrors) == 0 {
		return
	}
	r.require("CNI_VERSION", "CNI_STORAGE_URL_BASE needs the version to fetch, such as v1.8.0")
	name := cmp.Or(r.cniPrefix, "cni-plugins-linux-"+runtime.GOARCH+"-") + r.cniVersion + ".tgz"
	for i, base := range s.CNI.Mirrors {
		s.CNI.Mirrors[i] = base.JoinPath(r.cniVersion, name)
	}
}

func (r *resolver) readScript(v kubeenv.Var) error {
	script := strings.TrimLeft(v.Value, " \t\r\n")
	if first, _, _ := strings.Cut(script, "\n"); strings.HasSuffix(first, "\r") { // saved on Windows
		script = strings.ReplaceAll(script, "\r\n", "\n")
	}
	if strings.HasPrefix(script, "\x1f\x8b") {
		return errors.New("the script is gzipped; give it as text")
	}
	r.Script.Text = strings.TrimSuffix(script, "\n") + "\n"
	return nil
}
