package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"nodeagent/internal/host/rootfs"
)

func names(t *testing.T, root rootfs.FS, dir string) (names []string) {
	t.Helper()
	paths, err := root.List(dir, "*")
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range paths {
		names = append(names, path.Base(p))
	}
	return names
}

func TestUnpackWritesOnlyTheWantedBinaries(t *testing.T) {
	var archive bytes.Buffer
	zip := gzip.NewWriter(&archive)
	entries := tar.NewWriter(zip)
	var err error
	for _, header := range []tar.Header{
		{Name: "server/bin/kubelet", Mode: 0o755},
		{Name: "server/bin/kubectl", Mode: 0o755},
		{Name: "server/bin/other", Mode: 0o755},
		{Name: "LICENSE", Mode: 0o644},
		{Name: "../outside", Mode: 0o755},
		{Name: "link", Mode: 0o755, Typeflag: tar.TypeSymlink, Linkname: "/bin/sh"},
	} {
		err = errors.Join(err, entries.WriteHeader(&header))
	}
	if err := errors.Join(err, entries.Close(), zip.Close()); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		release    Release
		files, err string
	}{
		{Release{Needs: []string{"kubelet"}, Keeps: []string{}}, "kubelet", "<nil>"},
		{Release{Needs: []string{"kubelet"}, Keeps: []string{"kubectl", "absent"}}, "kubectl kubelet", "<nil>"},
		{Release{}, "kubectl kubelet other", "<nil>"},
		{Release{Needs: []string{"link"}, Keeps: []string{}}, "", "holds no link"},
	} {
		dir := t.TempDir()
		err := c.release.unpack(bytes.NewReader(archive.Bytes()), dir)
		if got := strings.Join(names(t, "", dir), " "); got != c.files || !strings.Contains(fmt.Sprint(err), c.err) {
			t.Errorf("%+v: got %q, %v", c.release, got, err)
		}
	}
}

func TestPruneKeepsWhatIsInUseAndWhatIsNotTheAgents(t *testing.T) {
	root, dir := rootfs.FS(t.TempDir()), string(Kubernetes)+"/"
	id := func(digit string) string { return strings.Repeat(digit, 40) }
	err := errors.Join(root.Symlink(id("1"), dir+"current"), root.Symlink(id("2"), dir+"previous"))
	for _, name := range []string{id("1"), id("2"), id("3"), id("4"), id("5") + ".partial", "users"} {
		err = errors.Join(err, root.WriteFile(dir+name+"/kubelet", nil, 0o755))
	}
	if err := errors.Join(err, Kubernetes.Prune(root, "ExecStart="+dir+id("3")+"/kubelet")); err != nil {
		t.Fatal(err)
	}
	want := []string{id("1"), id("2"), id("3"), "current", "previous", "users"}
	if got := names(t, root, dir); !slices.Equal(got, want) {
		t.Errorf("kept %q", got)
	}
}
