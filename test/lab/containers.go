package lab

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"

	"nodeagent/test/tools"
)

// Archive returns a tar of files. A text that starts with "-> " is a link's target.
func Archive(files map[string]string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) { // writing to memory cannot fail
		if target, ok := strings.CutPrefix(files[name], "-> "); ok {
			_ = w.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target})
		} else {
			_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))})
			_, _ = w.Write([]byte(files[name]))
		}
	}
	w.Close()
	return out.Bytes()
}

// pauseCommand makes busybox act as the pause binary.
var pauseCommand = []string{"sh", "-c", "trap 'exit 0' TERM INT; while :; do sleep 3600 & wait; done"}

// busyboxFiles returns the files of a container image that has busybox.
func (i *Image) busyboxFiles(ctx context.Context) (map[string]string, error) {
	busybox, readErr := os.ReadFile(i.base + "/usr/bin/busybox")
	applets, listErr := tools.Run(ctx, i.base+"/usr/bin/busybox", "--list")
	files := map[string]string{"tmp/.keep": ""}
	for name := range strings.FieldsSeq(applets) {
		files["bin/"+name] = "-> busybox"
	}
	files["bin/busybox"] = string(busybox)
	return files, errors.Join(readErr, listErr)
}

// ContainerImages returns an archive of images that share one layer and differ in their command.
func ContainerImages(files map[string]string, commands map[string][]string) []byte {
	layer := Archive(files)
	archive := map[string]string{"layer.tar": string(layer)}
	var manifest []any
	for _, tag := range slices.Sorted(maps.Keys(commands)) {
		config, _ := json.Marshal(map[string]any{
			"architecture": runtime.GOARCH, "os": "linux",
			"config": map[string]any{"Env": []string{"PATH=/bin"}, "Entrypoint": commands[tag]},
			"rootfs": map[string]any{
				"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))},
			},
		})
		name := fmt.Sprintf("%x.json", sha256.Sum256(config))
		archive[name] = string(config)
		manifest = append(manifest,
			map[string]any{"Config": name, "RepoTags": []string{tag}, "Layers": []string{"layer.tar"}})
	}
	text, _ := json.Marshal(manifest)
	archive["manifest.json"] = string(text)
	return Archive(archive)
}
