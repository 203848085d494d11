package lab

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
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

func containerImages(busybox []byte, applets []string) []byte {
	files := map[string]string{"tmp/.keep": ""}
	for _, name := range applets {
		files["bin/"+name] = "-> busybox"
	}
	files["bin/busybox"] = string(busybox)
	return ContainerImages(files, map[string][]string{
		PauseImage:   {"sh", "-c", "trap 'exit 0' TERM INT; while :; do sleep 3600 & wait; done"},
		BusyboxImage: {"sh"},
	})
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
