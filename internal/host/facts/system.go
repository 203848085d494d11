package facts

import (
	"cmp"
	"strings"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/text/pattern"
)

// Kernel returns the running one's release, or "".
func Kernel(root rootfs.FS) string {
	release, _ := root.ReadFile("/proc/sys/kernel/osrelease")
	return strings.TrimSpace(string(release))
}

var osField = pattern.Lazy(`(?m)^(\w+)=["']?([^"'\n]*)`)

// Image returns what the image calls itself, or "".
func Image(root rootfs.FS) string {
	text, _ := root.ReadFile("/etc/os-release")
	fields := map[string]string{}
	for _, m := range osField().FindAllStringSubmatch(string(text), -1) {
		fields[m[1]] = m[2]
	}
	return cmp.Or(strings.TrimSpace(fields["IMAGE_ID"]+" "+fields["IMAGE_VERSION"]), fields["PRETTY_NAME"])
}
