package settings

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/metadata/clouds"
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

func (r *resolver) readVolume(v kubeenv.Var) error {
	id := v.Text()
	for _, c := range clouds.All() {
		if c.VolumeName == nil || c.VolumeName(id) == "" {
			continue
		}
		if r.Cloud != "" && r.Cloud != c.Name {
			return fmt.Errorf("only a master on %s attaches a volume; attach the disk yourself, and give MASTER_DISK",
				c.Name)
		}
		r.Disks.Volume, r.Disks.Master = id, cmp.Or(r.Disks.Master, "/dev/disk/by-id/"+c.VolumeName(id))
		return nil
	}
	return fmt.Errorf("%.80q is not a volume's ID, such as vol-0123456789abcdef0; a device goes in MASTER_DISK", id)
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
