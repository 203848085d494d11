package metadata

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"path/filepath"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/text/problem"
)

// directory reads metadata from files. With no dir it knows only the host name.
type directory struct {
	dir  string
	root rootfs.FS
}

// read takes the directory as the user gave it, so not under --root.
func (d directory) read(name string) ([]byte, error) {
	if d.dir == "" {
		return nil, nil
	}
	data, err := rootfs.FS("").ReadAtMost(filepath.Join(d.dir, name), kubeenv.MaxInput+1)
	if rootfs.Absent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, problem.New(problem.Place{Name: "--metadata-dir"}, "%v", err)
	}
	return data, nil
}

func (d directory) documentName() string {
	if data, _ := d.read("kube-env"); len(bytes.TrimSpace(data)) == 0 {
		return "user-data"
	}
	return "kube-env"
}

func (d directory) Get(_ context.Context, item cloud.Item) ([]byte, error) {
	if item.Kind == cloud.Document {
		return d.read(d.documentName())
	}
	return d.read(filepath.Join("attributes", item.Name))
}

func (d directory) Describe(item cloud.Item) string {
	switch {
	case d.dir == "":
		return cmp.Or(item.Name, "the kube-env")
	case item.Kind == cloud.Document:
		return "kube-env or user-data in " + d.dir
	}
	return "the attribute " + item.Name + " in " + filepath.Join(d.dir, "attributes")
}

func (d directory) Instance(context.Context) (cloud.Instance, error) {
	name, err := d.read("hostname")
	if err != nil {
		return cloud.Instance{}, err
	}
	if len(bytes.TrimSpace(name)) == 0 && !d.root.Live() {
		name, _ = d.root.ReadFile("/etc/hostname") // an image need not have one
	}
	if len(bytes.TrimSpace(name)) == 0 {
		own, err := os.Hostname()
		return cloud.Instance{Name: own}, err
	}
	name, err = kubeenv.DecodeText(name)
	return cloud.Instance{Name: string(name)}, err
}
