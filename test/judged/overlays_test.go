package judged_test

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
	"nodeagent/test/tools"
)

// samples are values of each type, on both sides of the usual bounds.
var samples = map[string][]any{
	"bool": {true, false}, "float": {0, 0.5, 1, 1.5}, "uint": {0, 4, 3_000_000_000}, "quantity": {"0", "100Mi"},
	"int":      {-2000, -2, -1, 0, 1, 2, 31, 32, 80, 85, 100, 101, 1001, 70000},
	"long":     {-1, 0, 1, 65536, 70000, 131072},
	"duration": {"-1s", "0s", "100us", "500ms", "1s", "2s", "20s", "45s", "2m", "10m"},
	"string":   {"", "word", "/a/path", "/a/path/", "10.0.0.1", "10.0.0.1:80", "10.0.0.0/8", "10.0.0.0/8,fd00::/64"},
	"any":      {"5s", "soon", 1000},
}

// words are those that mean something in a field, by the end of its path.
var words = map[string]string{
	"Policy": "none static None Static best-effort NeverVerify NeverVerifyAllowlistedImages TieredReservation",
	"Scope":  "pod container", "swapBehavior": "NoSwap LimitedSwap UnlimitedSwap", "format": "text json",
	"Allocatable[]": "pods none kube-reserved system-reserved system-reserved-compressible", "CPUs": "0 0-1,3 1-",
	"ForVersion": "1.29 1.33 1.36", "mode": "iptables ipvs nftables", "Addresses[]": "primary all 10.0.0.0/8",
	"LocalMode": "ClusterCIDR NodeCIDR BridgeInterface InterfaceNamePrefix", "portRange": "1000-2000",
	"endpoint": "localhost:4317 http://localhost:4317", "filePattern": "a* a=b", "Allowlist[]": "example.test/a a/*/b",
}

var keys = map[string]string{
	"limits": "memory hugepages-1Gi cpu", "defaultPodSysctls": "net.ipv4.ip_forward kernel.panic",
	"featureGates": `GracefulNodeShutdown GracefulNodeShutdownBasedOnPodPriority RotateKubeletServerCertificate
		NodeSwap CustomCPUCFSQuotaPeriod ImageMaximumGCAge NodeLogQuery LoggingAlphaOptions LoggingBetaOptions MemoryQoS
		KubeletCrashLoopBackOffMax KubeletEnsureSecretPulledImages AllAlpha AllBeta`,
}

type maker struct {
	*rand.Rand
	types map[string]string
	paths []string
}

func pick[T any](m maker, from []T) T { return from[m.IntN(len(from))] }

// value makes one for a path, with some of the fields beneath it.
func (m maker) value(path string) any {
	switch kind := m.types[path]; kind {
	case "list":
		return []any{m.value(path + "[]"), m.value(path + "[]")}[:m.IntN(3)]
	case "map":
		names := cmp.Or(keys[path[strings.LastIndex(path, ".")+1:]], "memory memory.available")
		return tree.Tree{pick(m, strings.Fields(names)): m.value(path + ".*")}
	case "object":
		object := tree.Tree{}
		for _, name := range m.fields(path) {
			if m.IntN(2) == 0 {
				object[name] = m.value(path + "." + name)
			}
		}
		return object
	default:
		for _, end := range slices.Sorted(maps.Keys(words)) {
			if strings.HasSuffix(path, end) && m.IntN(5) > 0 {
				return pick(m, strings.Fields(words[end]))
			}
		}
		return pick(m, samples[kind])
	}
}

func (m maker) fields(path string) (names []string) {
	for _, child := range m.paths {
		if name, ok := strings.CutPrefix(child, path+"."); ok && !strings.ContainsAny(name, ".[") {
			names = append(names, name)
		}
	}
	return names
}

// overlay has a field, those that sort next to it, since most rules span such, and at times a gate and one more.
func overlay(schema kube.Schema, seed uint64) tree.Tree {
	m := maker{Rand: rand.New(rand.NewPCG(seed, 0)), types: schema.Fields()}
	m.paths = slices.Sorted(maps.Keys(m.types))
	names := slices.DeleteFunc(m.fields(schema.Kind), func(name string) bool { return schema.New()[name] != nil })
	first := m.IntN(len(names))
	chosen := slices.Concat(names[first:min(first+1+m.IntN(3), len(names))],
		[]string{"featureGates", pick(m, names)}[:m.IntN(3)])
	out := tree.Tree{}
	for _, name := range chosen {
		out[name] = m.value(schema.Kind + "." + name)
	}
	return out
}

const proxyFile = plan.ConfigDir + "/kube-proxy-config.yaml"

// later matches what a kubelet passes as it reads its file, and exits at once it starts.
var later = regexp.MustCompile(`kubelet's (cpuManagerPolicy|memoryManagerPolicy|address|containerLogMaxSize|runOnce|` +
	`configMapAndSecretChangeDetectionStrategy|syncFrequency|evictionSoft\w*|\w+Endpoint|tlsCipherSuites|` +
	`tlsMinVersion|tls\w+File) |reservedMemory adds up`)

// TestOverlays compares the agent's verdict on OVERLAYS made-up ones with that of the program
// that reads the merged file. RELEASES may list other versions to ask.
func TestOverlays(t *testing.T) {
	count := must(strconv.ParseUint(cmp.Or(os.Getenv("OVERLAYS"), "150"), 10, 64))
	for version := range strings.FieldsSeq(cmp.Or(os.Getenv("RELEASES"), tools.Current)) {
		judge := tools.Judge{Bin: must(tools.Kubernetes(t.Context(), version)), Work: t.TempDir()}
		for _, reader := range []struct {
			schema                 kube.Schema
			variable, file, passed string
			read                   func(context.Context, []byte) string
		}{
			{kube.KubeletSchema, "KUBELET_CONFIG", plan.KubeletConfig, tools.KubeletPassed, judge.Kubelet},
			{kube.ProxySchema, "KUBE_PROXY_CONFIG", proxyFile, tools.ProxyPassed, judge.Proxy},
		} {
			t.Run(version+"/"+reader.variable, func(t *testing.T) {
				t.Parallel()
				verdicts := map[bool]uint64{}
				for seed := range count {
					line := reader.variable + ": " + string(must(json.Marshal(overlay(reader.schema, seed))))
					s := resolve(must(kube.ParseVersion(version)), line)
					if s.Problems.Err() != nil { // what is refused so early does not reach the file
						continue
					}
					p, problems := render(s, plan.Host{CgroupV1: tools.CgroupV1()})
					file, _ := p.File(reader.file)
					said, ours := reader.read(t.Context(), file.Data), problems.Err()
					theirs := strings.Contains(said, reader.passed)
					verdicts[theirs]++
					if theirs != (ours == nil) && (ours == nil || !later.MatchString(ours.Error())) {
						lines := strings.Split(strings.TrimSpace(said), "\n")
						t.Errorf("seed %d: %s\nthe agent: %v\nthe program: %s", seed, line, ours, lines[len(lines)-1])
					}
				}
				if verdicts[true] < count/10 || verdicts[false] < count/10 {
					t.Errorf("%d passed and %d did not, which shows too little", verdicts[true], verdicts[false])
				}
			})
		}
	}
}
