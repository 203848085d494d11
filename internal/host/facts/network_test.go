package facts

import (
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"nodeagent/test/tools"
)

// twoInterfaces has MTUs that differ from each other, from the kernel's default and from the agent's fallback.
const twoInterfaces = `link set lo up
link add ens3 mtu 1442 type veth peer name peer3
link add ens4 mtu 9001 type veth peer name peer4
link set peer3 up
link set peer4 up
link set ens3 up
link set ens4 up
`

const (
	ipv4 = "addr add 192.0.2.5/24 dev ens3\naddr add 198.51.100.5/24 dev ens4\n"
	ipv6 = "addr add 2001:db8:3::5/64 dev ens3 nodad\naddr add 2001:db8:4::5/64 dev ens4 nodad\n"
	// An address stays tentative while its link has no carrier.
	noCarrier = "link add ens5 mtu 1300 type veth peer name peer5\nlink set ens5 up\n" +
		"addr add 2001:db8:5::5/64 dev ens5\n"
)

// enterNetwork moves the test to a new network namespace, and runs ip commands there.
// The thread stays locked, so it ends with the test, and the namespace with it.
func enterNetwork(t *testing.T, commands string) {
	t.Helper()
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		tools.Skip(t, "cannot make a network namespace: "+err.Error())
	}
	ip := exec.CommandContext(t.Context(), "ip", "-batch", "-")
	ip.Stdin = strings.NewReader(twoInterfaces + commands + "\n")
	if out, err := ip.CombinedOutput(); err != nil {
		t.Fatalf("ip: %v: %s", err, out)
	}
}

func TestPrimaryInterface(t *testing.T) {
	for name, c := range map[string]struct{ commands, want string }{
		"IPv4 only": {ipv4 + "route add default via 192.0.2.1", "[192.0.2.5] 1442"},
		"no route":  {ipv4 + ipv6, "[] 0"},
		"lowest metric": {
			ipv4 + "route add default via 192.0.2.1 metric 1024\nroute add default via 198.51.100.1 metric 100",
			"[198.51.100.5] 9001",
		},
		"no gateway":            {ipv4 + "route add default dev ens4", "[198.51.100.5] 9001"},
		"half of all addresses": {ipv4 + "route add 0.0.0.0/1 via 192.0.2.1", "[] 0"},
		"another table": {
			ipv4 + "route add default via 192.0.2.1 table 100\nroute add default via 198.51.100.1 metric 50",
			"[198.51.100.5] 9001",
		},
		"multipath": {
			ipv4 + "route add default nexthop via 198.51.100.1 nexthop via 192.0.2.1 nexthop via 192.0.2.2",
			"[198.51.100.5 192.0.2.5] 1442",
		},
		"multipath with a dead hop": {
			ipv4 + "route add default nexthop via 192.0.2.1 nexthop via 198.51.100.1\nlink set ens3 down",
			"[198.51.100.5] 9001",
		},
		"IPv6 only": {
			ipv6 + "route add default via 2001:db8:3::1 metric 200\nroute add default via fe80::1 dev ens4 metric 100",
			"[2001:db8:4::5] 9001",
		},
		"IPv6 multipath": {
			ipv6 + "route add ::/0 nexthop via 2001:db8:4::1 nexthop via 2001:db8:3::1",
			"[2001:db8:4::5 2001:db8:3::5] 1442",
		},
		"IPv4 before IPv6": {
			ipv4 + ipv6 + "route add default via 192.0.2.1 metric 900\nroute add default via 2001:db8:4::1 metric 1",
			"[192.0.2.5 2001:db8:3::5] 1442",
		},
		"only routes that reject": {ipv4 + "route add blackhole 0.0.0.0/0\nroute add unreachable ::/0", "[] 0"},
		"a route that rejects comes first": {
			ipv4 + "route add unreachable default metric 1\nroute add default via 192.0.2.1 metric 2",
			"[192.0.2.5] 1442",
		},
		"IPv4 is rejected": {
			ipv6 + "route add prohibit 0.0.0.0/0\nroute add default via 2001:db8:3::1", "[2001:db8:3::5] 1442",
		},
		"the route's source comes first": {
			ipv4 + "addr add 192.0.2.6/24 dev ens3\nroute add default via 192.0.2.1 src 192.0.2.6",
			"[192.0.2.6 192.0.2.5] 1442",
		},
		"a deprecated address comes last": {
			ipv6 + "addr add 2001:db8:3::6/64 dev ens3 nodad preferred_lft 0\nroute add default via 2001:db8:3::1",
			"[2001:db8:3::5 2001:db8:3::6] 1442",
		},
		"a link-local address": {
			"addr add 169.254.7.7/16 dev ens3\n" + ipv4 + "route add default via 192.0.2.1", "[192.0.2.5] 1442",
		},
		"a tentative address": {
			noCarrier + "addr add 203.0.113.5/24 dev ens5\nroute add default via 203.0.113.1", "[203.0.113.5] 1300",
		},
		"only a tentative address": {noCarrier + "route add default via fe80::1 dev ens5", "[] 0"},
	} {
		t.Run(name, func(t *testing.T) {
			enterNetwork(t, c.commands)
			host := Facts("")
			if got := fmt.Sprint(host.Addresses, host.MTU); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}
