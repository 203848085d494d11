package lab

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"nodeagent/internal/upstream"
	"nodeagent/test/tools"
)

// stagingDir is where an image builder has the provisioning script and its input.
const stagingDir = "/run/provision"

// notInLab is a drop-in that keeps a unit from starting on a lab host, and leaves the unit enabled.
const notInLab = "[Unit]\nConditionPathExists=!/run/lab\n"

func notInLabPath(unit string) string { return "/etc/systemd/system/" + unit + ".d/lab.conf" }

// ImageBuilder is a host on which the provisioning script is ready to run. The lab plays Debian's mirror and
// upstream's servers for it.
type ImageBuilder struct {
	*Host
	upstream *upstreamServer
}

// ImageBuilder boots a root from DebianRoot. The units in skip do not start while the root runs in the lab.
// A lab can have one image builder.
func (l *Lab) ImageBuilder(root string, skip []string) (*ImageBuilder, error) {
	server, err := l.serveUpstream()
	if err != nil {
		return nil, err
	}
	packages, err := aptMirror(l.ctx, root)
	if err != nil {
		return nil, err
	}
	mirror, err := l.Serve(http.FileServer(http.Dir(packages)))
	if err != nil {
		return nil, err
	}
	files := map[string]string{"/etc/apt/sources.list": "deb [trusted=yes] " + mirror + " ./\n"}
	for _, unit := range skip {
		files[notInLabPath(unit)] = notInLab
	}
	h, err := l.builder(Spec{Name: "builder", Files: files}, root)
	if err != nil {
		return nil, err
	}
	b := &ImageBuilder{h, server}
	return b, b.prepare(root, packages)
}

func (b *ImageBuilder) prepare(root, packages string) error {
	ctx := b.lab.ctx
	if err := b.lab.image.Stage(ctx, b.Path(stagingDir)); err != nil {
		return err
	}
	script, scriptErr := provisionScript(ctx)
	script, hashErr := b.upstream.replaceHashes(script)
	_, stateErr := tools.Run(ctx, "cp", "--archive", "--no-clobber", root+"/var/lib/.", b.onDisk("/var/lib/"))
	_, copyErr := tools.Run(ctx, "cp", packages+"/outdated", b.Path("/run/outdated.deb"))
	// The script has to pull the pause image. curl finds a CA only under the hash of its name.
	_, setupErr := b.Run("sh", "-ec", `rm -f `+stagingDir+`/images/pause.tar /etc/apt/sources.list.d/*
		dpkg --install /run/outdated.deb
		cd /etc/ssl/certs; ln -s lab.pem "$(openssl x509 -hash -noout -in lab.pem).0"`)
	return errors.Join(scriptErr, hashErr, stateErr, copyErr, setupErr, b.Write(stagingDir+"/provision.sh", script))
}

// ProvisionDefault runs the provisioning script with no variable set, and returns what it printed.
func (b *ImageBuilder) ProvisionDefault() (string, error) {
	// Every lab host has Kubernetes mounted here, and the script would keep those binaries.
	if _, err := b.Run("sh", "-ec", `umount /opt/kubernetes/bin /usr/local/bin/kubectl
		rm /usr/local/bin/kubectl`); err != nil {
		return "", err
	}
	return b.provision()
}

// provision runs the script with only the given variables. Afterwards the builder no longer trusts the lab's CA.
func (b *ImageBuilder) provision(variables ...string) (string, error) {
	out, err := b.Run(slices.Concat(
		[]string{"env", "-i", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}, variables,
		[]string{"sh", stagingDir + "/provision.sh", stagingDir})...)
	if err := errors.Join(err, b.upstream.missed()); err != nil {
		return out, err
	}
	_, err = b.Run("find", "/etc/ssl/certs", "(", "-name", "lab.pem", "-o", "-lname", "lab.pem", ")", "-delete")
	return out, err
}

// mirrorScript fills the directory $0 with the packages $2 that the root $1 lacks, from the root's own apt sources.
// It adds two versions of the package lab-update: the builder starts with 1, and the mirror offers 2.
const mirrorScript = `mkdir -p "$0/apt/lists/partial" "$0/partial"; cd "$0"
apt() {
	apt-get -qqy -o Dir::State::status="$root/var/lib/dpkg/status" -o Dir::State::lists="$PWD/apt/lists" \
		-o Dir::State::extended_states="$PWD/apt/states" -o Dir::Cache="$PWD/apt" -o Dir::Cache::archives="$PWD" \
		-o Dir::Etc::sourcelist="$root/etc/apt/sources.list" -o Dir::Etc::sourceparts="$root/etc/apt/sources.list.d" \
		-o APT::Sandbox::User=root "$@"
}
root=$1
apt update --error-on=any
apt install --download-only --no-install-recommends --no-upgrade $2
mkdir -p apt/update/DEBIAN
for version in 1 2; do
	printf 'Package: lab-update\nVersion: %s\nArchitecture: all\nMaintainer: lab\nDescription: stands for an update\n' \
		$version >apt/update/DEBIAN/control
	dpkg-deb --build apt/update $version.deb
done
mv 1.deb outdated
rm -r apt partial lock
for deb in *.deb; do
	sum=$(sha256sum <"$deb" | cut -d' ' -f1)
	mv "$deb" $sum.deb
	dpkg-deb --field $sum.deb
	printf 'Filename: %s.deb\nSize: %s\nSHA256: %s\n\n' $sum $(stat -c %s $sum.deb) $sum
done >Packages`

// aptMirror returns an apt repository that has Debian's real packages for what the script installs in a root.
func aptMirror(ctx context.Context, root string) (string, error) {
	packages := upstream.Packages + " mdadm"
	made, err := os.Stat(root + "/var/lib/dpkg/status") // a root that is made again needs a new mirror
	if err != nil {
		return "", err
	}
	key := sha256.Sum256([]byte(strings.Join([]string{mirrorScript, packages, made.ModTime().UTC().String()}, "\n")))
	return tools.Cached(fmt.Sprintf("apt-%s-%.4x", filepath.Base(root), key), func(dir string) error {
		_, err := tools.Run(ctx, "sh", "-ec", mirrorScript, dir, root, packages)
		return err
	})
}
