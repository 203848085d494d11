package doctor

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/state/store"
	"nodeagent/internal/text/pattern"
)

// breaksAliases reports whether the image has a binary that keeps alias ranges from reaching pods, and is not
// configured to leave them alone.
func (e *exam) breaksAliases(trap *cloud.Trap) bool {
	if trap == nil || facts.Find(e.root, trap.Program, facts.BinDirs()...) == "" {
		return false
	}
	text, _ := e.root.ReadFile(trap.File) // without the file, the binary's default applies
	lines := trap.Setting().FindAllSubmatch(text, -1)
	return len(lines) == 0 || !strings.EqualFold(string(lines[len(lines)-1][1]), trap.Safe)
}

// dropInText returns one of systemd's configurations with its drop-ins, in the order in which they are read.
func (e *exam) dropInText(name string) string {
	files := map[string]string{"": "/etc/" + name}
	for _, top := range []string{"/usr/lib/", "/run/", "/etc/"} {
		found, _ := e.root.List(top+name+".d", "*.conf") // an unreadable directory counts as empty
		for _, file := range found {
			files[path.Base(file)] = file
		}
	}
	var text []byte
	for _, base := range slices.Sorted(maps.Keys(files)) {
		data, _ := e.root.ReadFile(files[base])
		text = append(append(text, data...), '\n')
	}
	return string(text)
}

var foreign = pattern.Lazy(`(?m)^\s*(ManageForeignRout\w+)\s*=\s*(\w+)`)

// networkd warns if systemd-networkd manages foreign routes and rules. It would then delete a network add-on's routes
// and rules when it restarts or a link flaps.
func (e *exam) networkd() {
	if !e.root.Exists("/etc/systemd/system/multi-user.target.wants/systemd-networkd.service") &&
		!e.root.Exists("/etc/netplan") {
		return
	}
	on := map[string]bool{"ManageForeignRoutes": true, "ManageForeignRoutingPolicyRules": true}
	for _, m := range foreign().FindAllStringSubmatch(e.dropInText("systemd/networkd.conf"), -1) {
		on[m[1]] = !slices.Contains([]string{"no", "false", "off", "0"}, strings.ToLower(m[2]))
	}
	if on["ManageForeignRoutes"] || on["ManageForeignRoutingPolicyRules"] {
		e.warning("networkd", "set ManageForeignRoutes=no and ManageForeignRoutingPolicyRules=no under [Network] "+
			"in a file in /etc/systemd/networkd.conf.d, as the provisioning script does",
			"systemd-networkd would delete the routes and rules of a network add-on")
	}
}

// network checks for software in the image that conflicts with the pod network that the document selects.
func (e *exam) network() {
	g, err := store.Generation(e.root, e.st.Current)
	if err != nil { // the agent reports a damaged generation itself
		return
	}
	n := settings.Resolve(settings.Input{Input: g.Input, Steps: g.Steps, Now: time.Now()}).Network
	if trap := clouds.Named(g.Input.Cloud).AliasTrap; n.Aliases && e.breaksAliases(trap) {
		e.problem("guest-agent", trap.Fix, "%s", trap.Harm)
	}
	if n.AddOn {
		e.networkd()
	}
}

func (e *imageExam) network() {
	for _, c := range clouds.All() {
		if e.breaksAliases(c.AliasTrap) {
			e.warning("guest-agent", c.AliasTrap.Fix, "%s", c.AliasTrap.Harm)
		}
	}
	e.networkd()
}
