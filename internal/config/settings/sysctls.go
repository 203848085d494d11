package settings

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/pattern"
)

var sysctlName = pattern.Lazy(`^(abi|crypto|debug|dev|fs|kernel|net|sunrpc|user|vm)([./][\w:@-]+)+$`)

func (r *resolver) readSysctls(v kubeenv.Var) error {
	const shape = "a mapping of sysctls to values, as in {vm.max_map_count: 262144}"
	return r.eachEntry(v, shape, func(m mapping, key, n *yaml.Node) {
		name := key.Value
		if !sysctlName().MatchString(name) {
			m.errorf(key, "%.80q is not a sysctl; write it as sysctl -a does, as in vm.max_map_count: 262144", name)
			return
		}
		if name[strings.IndexAny(name, "./")] == '/' { // it is a path
			name = plan.SysctlName(name)
		}
		value, ok := m.text(name, n)
		value = strings.TrimSpace(value)
		needed := plan.KubeletsSysctls()[name]
		switch {
		case !ok:
		case !isWord(strings.NewReplacer(" ", "", "\t", "").Replace(value)) || len(value) > 1000:
			m.errorf(n, "%s needs a value of one line", name)
		case n.ShortTag() == "!!bool":
			m.errorf(n, "the kernel does not read %s; give %s as 1 or 0", value, name)
		case needed != "" && value != needed:
			m.errorf(n, "the kubelet sets %s to %s whenever it starts; remove it", name, needed)
		case name == "net.ipv4.ip_forward" && value != "1":
			m.errorf(n, "pods have no network unless %s is 1; remove it", name)
		default:
			r.Node.Sysctls[name] = value
		}
	})
}
