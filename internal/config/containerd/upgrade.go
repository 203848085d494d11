package containerd

import (
	"maps"
	"slices"
	"strings"

	"nodeagent/internal/text/tree"
)

// kinds maps the short plugin names of version 1 to the rest of their full names.
var kinds = map[string]string{
	"cri": "grpc.v1", "cgroups": "monitor.v1", "linux": "runtime.v1", "task": "runtime.v2", "scheduler": "gc.v1",
	"bolt": "metadata.v1", "opt": "internal.v1", "restart": "internal.v1", "tracing": "internal.v1", "nri": "nri.v1",
	"otlp": "tracing.processor.v1", "walking": "differ.v1", "diff-service": "service.v1", "tasks-service": "service.v1",
	"aufs": "snapshotter.v1", "btrfs": "snapshotter.v1", "devmapper": "snapshotter.v1", "native": "snapshotter.v1",
	"overlayfs": "snapshotter.v1", "zfs": "snapshotter.v1",
}

// fullName returns a plugin's name since version 2, or "" for a short one that is not known.
func fullName(name string) string {
	switch {
	case strings.Count(name, ".") >= 3:
		return name
	case kinds[name] == "":
		return ""
	}
	return "io.containerd." + kinds[name] + "." + name
}

var pluginLists = []string{"disabled_plugins", "required_plugins"}

// UnknownPlugins returns the short names that Upgraded leaves out, as containerd would refuse them.
func (c Config) UnknownPlugins() []string {
	names := slices.Sorted(maps.Keys(tree.Get[tree.Tree](c, "plugins")))
	for _, list := range pluginLists {
		names = append(names, tree.Strings(c, list)...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return fullName(name) != "" })
}

// Upgraded returns a copy that says the same in a later version.
func (c Config) Upgraded(version int) Config {
	out := Config{}
	tree.Merge(out, c)
	out.lengthenNames()
	if c.stated() < 3 && version >= 3 {
		out.splitCRI()
	}
	if c.stated() < 4 && version >= 4 {
		out.moveServers()
	}
	out["version"] = int64(version)
	return out
}

func (c Config) lengthenNames() {
	plugins := tree.Get[tree.Tree](c, "plugins")
	for _, name := range slices.Sorted(maps.Keys(plugins)) {
		if full := fullName(name); full == "" {
			delete(plugins, name)
		} else if full != name {
			move(plugins, []string{name}, full)
		}
	}
	for _, list := range pluginLists {
		names := tree.Strings(c, list)
		for i, name := range names {
			names[i] = fullName(name)
		}
		if len(names) > 0 {
			tree.SetStrings(c, slices.DeleteFunc(names, func(name string) bool { return name == "" }), list)
		}
	}
}

// move merges the value at the path from, if there is one, into the path to.
func move(t tree.Tree, from []string, to ...string) {
	if value, ok := tree.Lookup[any](t, from...); ok {
		tree.Delete(t, from...)
		update := tree.Tree{}
		tree.Set(update, value, to...)
		tree.Merge(t, update)
	}
}

// splitCRI splits version 2's single CRI table into the three tables of version 3.
func (c Config) splitCRI() {
	plugins := tree.Get[tree.Tree](c, "plugins")
	move(plugins, []string{cri, "sandbox_image"}, criImages, "pinned_images", "sandbox")
	for _, key := range []string{"snapshotter", "disable_snapshot_annotations", "discard_unpacked_layers"} {
		move(plugins, []string{cri, "containerd", key}, criImages, key)
	}
	for name := range tree.Get[tree.Tree](plugins, cri, "containerd", "runtimes") {
		runtime := tree.Get[tree.Tree](plugins, cri, "containerd", "runtimes", name)
		move(runtime, []string{"sandbox_mode"}, "sandboxer")
	}
	for _, key := range slices.Sorted(maps.Keys(tree.Get[tree.Tree](plugins, cri))) {
		switch key {
		case "disable_tcp_service", "stream_server_address", "stream_server_port", "stream_idle_timeout",
			"enable_tls_streaming", "x509_key_pair_streaming":
		case "registry", "image_decryption", "max_concurrent_downloads", "image_pull_progress_timeout",
			"image_pull_with_sync_fs", "stats_collect_period":
			move(plugins, []string{cri, key}, criImages, key)
		default:
			move(plugins, []string{cri, key}, criRuntime, key)
		}
	}
	move(plugins, []string{"io.containerd.internal.v1.restart"}, "io.containerd.monitor.container.v1.restart")
	move(plugins, []string{"io.containerd.monitor.v1.cgroups"}, "io.containerd.monitor.task.v1.cgroups")
	dropEmpty(plugins, cri)
}

// moveServers moves the listeners' settings into plugin tables, as version 4 requires.
func (c Config) moveServers() {
	grpc := tree.Get[tree.Tree](c, "grpc")
	if address := tree.Get[string](grpc, "address"); address != "" && tree.Get[string](c, "ttrpc", "address") == "" {
		tree.Set(c, address+".ttrpc", "ttrpc", "address")
		for _, key := range []string{"uid", "gid"} {
			if grpc[key] != nil {
				tree.Set(c, grpc[key], "ttrpc", key)
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(grpc)) {
		if short, isTCP := strings.CutPrefix(key, "tcp_"); isTCP {
			move(c, []string{"grpc", key}, "plugins", server+"grpc-tcp", short)
		} else if strings.HasPrefix(key, "max_") && grpc["tcp_address"] != nil {
			tree.Set(c, grpc[key], "plugins", server+"grpc-tcp", key)
		}
	}
	move(c, []string{"metrics", "grpc_histogram"},
		"plugins", "io.containerd.metrics.v1.grpc-prometheus", "grpc_histogram")
	for _, table := range []string{"grpc", "ttrpc", "metrics"} {
		move(c, []string{table}, "plugins", server+table)
	}
	for _, key := range []string{"address", "uid", "gid"} {
		move(c, []string{"debug", key}, "plugins", server+"debug", key)
	}
	dropEmpty(c, "debug")
}

func dropEmpty(t tree.Tree, key string) {
	if len(tree.Get[tree.Tree](t, key)) == 0 {
		delete(t, key)
	}
}
