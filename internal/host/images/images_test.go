package images

import (
	"archive/tar"
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
)

func TestFullName(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for image, want := range map[string]string{
		"pause":                          "docker.io/library/pause:latest",
		"docker.io/pause:3":              "docker.io/library/pause:3",
		"team/pause:3":                   "docker.io/team/pause:3",
		"localhost/pause":                "localhost/pause:latest",
		"registry.test:5000/pause":       "registry.test:5000/pause:latest",
		"registry.test/pause:3" + digest: "registry.test/pause" + digest,
		"":                               "",
	} {
		if got := fullName(image); got != want {
			t.Errorf("%q: got %q, want %q", image, got, want)
		}
	}
}

func writeArchive(t *testing.T, root rootfs.FS, name, entry, text string) string {
	t.Helper()
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	headerErr := archive.WriteHeader(&tar.Header{Name: entry, Size: int64(len(text))})
	_, err := archive.Write([]byte(text))
	name = plan.ImageDir + "/" + name
	if err := errors.Join(headerErr, err, archive.Close(), root.WriteFile(name, data.Bytes(), 0o644)); err != nil {
		t.Fatal(err)
	}
	return name
}

func TestAnImageIsFoundInItsArchive(t *testing.T) {
	root := rootfs.FS(t.TempDir())
	broken := writeArchive(t, root, "a.tar", "layer", `"docker.io/library/pause:3"`)
	oci := writeArchive(t, root, "b.tar", "./index.json", `{"name":"docker.io/library/pause:3"}`)
	docker := writeArchive(t, root, "c.tar", "manifest.json", `[{"RepoTags":["dns:1"]}]`)
	for image, want := range map[string]string{"pause:3": oci, "dns:1": docker, "pause:3.1": "", "": ""} {
		if got := ArchiveOf(root, image); got != want {
			t.Errorf("%q: got %q, want %q", image, got, want)
		}
	}
	if _, err := Holds(root, broken, "pause:3"); err == nil {
		t.Error("an archive without an index was accepted")
	}
}

func TestAnArchiveIsImportedAgainOnlyWhenItChanges(t *testing.T) {
	root := rootfs.FS(t.TempDir())
	same, changed := writeArchive(t, root, "a.tar", "x", ""), writeArchive(t, root, "b.tar", "x", "")
	writeArchive(t, root, "notes.txt", "x", "")
	for _, archive := range []string{same, changed} {
		if err := root.WriteFile(imported(root, "/containerd", archive), nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	writeArchive(t, root, "b.tar", "x", "longer")
	if got, err := Pending(root, "/containerd"); !slices.Equal(got, []string{changed}) || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}
