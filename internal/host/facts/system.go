package facts

import (
	"cmp"
	"strings"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/text/pattern"
)

// Kernel returns the release of the running kernel, or "".
func Kernel(root rootfs.FS) string {
	release, _ := root.ReadFile("/proc/sys/kernel/osrelease")
	return strings.TrimSpace(string(release))
}

var osField = pattern.Lazy(`(?m)^(\w+)=["']?([^"'\n]*)`)

// Image returns the name of the image from os-release, or "".
func Image(root rootfs.FS) string {
	release := cmp.Or(text(root, "/etc/os-release"), text(root, "/usr/lib/os-release"))
	fields := map[string]string{}
	for _, m := range osField().FindAllStringSubmatch(release, -1) {
		fields[m[1]] = m[2]
	}
	return cmp.Or(strings.TrimSpace(fields["IMAGE_ID"]+" "+fields["IMAGE_VERSION"]), fields["PRETTY_NAME"])
}
