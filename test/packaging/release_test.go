package packaging_test

import (
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"os"
	"strings"
	"testing"

	cdx "github.com/CycloneDX/cyclonedx-go"

	"nodeagent/test/docs"
)

// manual returns the block of docs/images.md that contains some words.
func manual(t *testing.T, words string) string {
	t.Helper()
	block, err := docs.Block("images.md", words)
	if err != nil {
		t.Fatal(err)
	}
	return block
}

// newKey makes a key as the manual says, but without a passphrase.
func newKey(t *testing.T) string {
	dir := t.TempDir()
	sh(t, dir, "KEY='the key'\n"+strings.TrimSpace(manual(t, "ssh-keygen -t"))+" -N ''")
	return dir + "/the key"
}

// checkVerification follows the manual on a signed release, and on copies that were changed.
func checkVerification(t *testing.T, dist, key string) {
	const resum = "echo >>$deb; sha256sum nodeagent* >SHA256SUMS; "
	for _, c := range []struct{ name, change, says, status string }{
		{"whole", ":", ".deb: OK", "0"},
		{"only one package", "rm *.rpm *.gz *.json *.txt", ".deb: OK", "0"},
		{"no package", "rm nodeagent*", "no file was verified", "1"},
		{"changed package", "echo >>$deb", ".deb: FAILED", "1"},
		{"changed SBOM", "sed -i s/Apache-2.0/MIT/ *.json", ".cdx.json: FAILED", "1"},
		{"changed checksums", resum + ":", "incorrect signature", "255"},
		{"signed by another", resum + `rm *.sig; ssh-keygen -Y sign -n nodeagent-release -f "$3" SHA256SUMS`,
			"Could not verify signature", "255"},
		{"signed by the second of two keys", `cat "$3.pub" "$2.pub" >both.pub; set -- "$1" both`, ".deb: OK", "0"},
		{"a private key is not copied", `cp "$2" own.pub; set -- "$1" own; trap 'cat allowed_signers' EXIT`,
			"Could not verify signature", "255"},
		{"unsigned", "rm *.sig", "signature file", "255"},
	} {
		t.Run(c.name, func(t *testing.T) {
			out := sh(t, t.TempDir(), `cp "$1"/* .; deb=$(ls *.deb | tail -n 1); `+c.change+`
				PUBLIC_KEY=$2.pub; set +e; exec 2>&1
				`+manual(t, "-Y verify")+`echo "status $?"`, dist, key, newKey(t))
			if !strings.Contains(out, c.says) || !strings.HasSuffix(out, "status "+c.status) {
				t.Errorf("want %q and the status %s, got:\n%s", c.says, c.status, out)
			}
		})
	}
}

func TestAMissingKeyStopsTheBuild(t *testing.T) {
	dist := t.TempDir()
	for _, key := range []string{"", dist + "/the builder's key"} {
		sh(t, "../..", `(! make packages DIST="$1" SIGNING_KEY="$2" 2>&1) | grep 'SIGNING_KEY: cannot read'`, dist, key)
	}
	equal(t, "the files", sh(t, dist, "ls"), "")
}

// checkContents compares an unpacked package's SBOM and notices with its binary, and with the release's copies.
func checkContents(t *testing.T, root, released, version string) {
	sh(t, root+"/usr/share/nodeagent", `cmp sbom.cdx.json "$1.cdx.json"; cmp third-party-notices.txt "$1.notices.txt"`,
		released)
	read := func(path string) string {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	binary, notices := read(root+"/usr/bin/nodeagent"), read(released+".notices.txt")
	build, err := buildinfo.Read(strings.NewReader(binary))
	if err != nil {
		t.Fatal(err)
	}
	var bom cdx.BOM
	decoder := cdx.NewBOMDecoder(strings.NewReader(read(released+".cdx.json")), cdx.BOMFileFormatJSON)
	if err := decoder.Decode(&bom); err != nil {
		t.Fatal(err)
	}
	agent := bom.Metadata.Component
	equal(t, "the SBOM's subject", agent.Version+" "+(*agent.Hashes)[0].Value,
		fmt.Sprintf("%s %x", version, sha256.Sum256([]byte(binary))))

	var listed []string
	licences := map[string]string{}
	for _, c := range *bom.Components {
		listed, licences[c.Name] = append(listed, c.Name+" "+c.Version), (*c.Licenses)[0].License.ID
	}
	linked := []string{"stdlib v" + strings.TrimPrefix(build.GoVersion, "go")}
	for _, module := range build.Deps {
		linked = append(linked, module.Path+" "+module.Version)
	}
	equal(t, "the SBOM's modules", strings.Join(listed, "\n"), strings.Join(linked, "\n"))
	equal(t, "two licences", licences["k8s.io/client-go"]+" "+licences["go.uber.org/zap"], "Apache-2.0 MIT")
	for _, want := range append(linked, ": NOTICE.txt\n", "AWS SDK for Go", "Uber Technologies") {
		if !strings.Contains(notices, want) {
			t.Errorf("the notices lack %q", want)
		}
	}
}
