package lab

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nodeagent/test/fakecloud"
)

// MetadataAddress is where every cloud serves instance metadata. In the lab it belongs to the switch.
// Use it only in commands that run on a host: anywhere else it would reach a real cloud's service.
const MetadataAddress = "169.254.169.254"

// GatewayMAC is the switch's MAC address. As in a cloud, it never changes.
const GatewayMAC = "02:00:00:00:00:01"

// RouteWait is what the agent logs while a new VM has no default route.
const RouteWait = "waiting for a default route"

// makeSwitch sets up the bridge, and the services that a cloud's network gives every VM.
func (l *Lab) makeSwitch() error {
	err := l.net.ip("link set lo up", "addr add "+MetadataAddress+"/32 dev lo",
		// Unless its MAC address is set, a bridge takes the lowest of its ports'. It would then change when a host
		// starts or stops, and the other hosts could not reach the gateway until their ARP entries expired.
		"link add br0 address "+GatewayMAC+" type bridge",
		"addr add "+Gateway+"/24 dev br0",
		// Unless its MTU is set, a bridge takes the smallest of its ports'.
		fmt.Sprintf("link set br0 mtu %d up", fakecloud.MTU(fakecloud.AWS)))
	if err != nil {
		return err
	}
	return l.net.do(func() error {
		metadata, err := new(net.ListenConfig).Listen(l.ctx, "tcp4", MetadataAddress+":80")
		if err != nil {
			return err
		}
		l.serve(metadata, http.HandlerFunc(l.serveMetadata))
		dns, err := new(net.ListenConfig).ListenPacket(l.ctx, "udp4", Gateway+":53")
		if err != nil {
			return err
		}
		l.onClose(dns.Close)
		go l.serveDNS(dns)
		return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)
	})
}

// serveMetadata answers each host with its own instance's metadata.
func (l *Lab) serveMetadata(w http.ResponseWriter, r *http.Request) {
	ip, _, _ := net.SplitHostPort(r.RemoteAddr) // the server always sets it
	l.mu.Lock()
	instance := l.instances[ip]
	l.mu.Unlock()
	if instance == nil {
		http.Error(w, "no instance has the address "+ip, http.StatusForbidden)
		return
	}
	instance.ServeHTTP(w, r)
}

// Route sends a range to a host, as a cloud's route does. Like a gateway between two clouds,
// the switch tells a sender when a packet is too large for that host's network.
func (l *Lab) Route(cidr string, to *Host) error {
	return l.net.ip(fmt.Sprintf("route replace %s via %s mtu %d", cidr, to.IP, to.MTU()))
}

// MTU is that of the host's cloud.
func (h *Host) MTU() int { return fakecloud.MTU(h.Metadata.Cloud) }

func (h *Host) port() string { return "v" + strings.TrimPrefix(h.IP, subnet) }

// plugIn connects the host to the switch. Its interface has the kernel's default MTU and no address.
func (h *Host) plugIn() error {
	h.lab.mu.Lock()
	h.lab.instances[h.IP] = h.Metadata
	h.lab.mu.Unlock()
	number, _ := strconv.Atoi(strings.TrimPrefix(h.IP, subnet))
	addPair := fmt.Sprintf("link add %s type veth peer name eth0 address 02:00:00:00:00:%02x netns %s",
		h.port(), number, h.net.path())
	return errors.Join(
		h.lab.net.ip(addPair, fmt.Sprintf("link set %s mtu %d master br0 up", h.port(), h.MTU())),
		h.net.ip("link set lo up", "link set eth0 up"),
	)
}

// Lease gives the host its MTU, address and default route, as its DHCP client would.
// Start calls it, unless the host's Spec has LateNetwork.
func (h *Host) Lease() error {
	return h.net.ip(fmt.Sprintf("link set eth0 mtu %d", h.MTU()), "addr add "+h.IP+"/24 dev eth0",
		"route add default via "+Gateway+" proto dhcp src "+h.IP+" metric 100")
}

// CheckNoRouteWait fails if the agent's log shows a wait for a route that the host had from the start.
func (h *Host) CheckNoRouteWait(log string) error {
	if !h.lateNetwork && strings.Contains(log, RouteWait) {
		return fmt.Errorf("%s has a default route, but the agent waited for one:\n%s", h.Name, log)
	}
	return nil
}

// Pod is a pod's host and IPv4 address.
type Pod struct {
	Host *Host
	IP   string
}

// listen opens a UDP socket in the pod. The socket sets the don't-fragment bit.
func (p Pod) listen() (conn *net.UDPConn, err error) {
	paths, _ := filepath.Glob(p.Host.Path("/run/netns/cni-*")) // the pattern is valid
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			continue // that pod has just ended
		}
		err = (&netns{file}).do(func() (err error) {
			conn, err = net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(p.IP)})
			return err
		})
		file.Close()
		if err == nil {
			return conn, forbidFragments(conn)
		}
	}
	return nil, fmt.Errorf("no pod on %s has the address %s", p.Host.Name, p.IP)
}

func forbidFragments(conn *net.UDPConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO)
	})
	return errors.Join(controlErr, err)
}

// Send sends one IP packet of size bytes, which may not be fragmented, and waits for it to arrive.
// The error is EMSGSIZE if the pod knows that the packet is too large.
func (p Pod) Send(to Pod, size int) error {
	const headers = 20 + 8 // IPv4 and UDP
	sender, err := p.listen()
	if err != nil {
		return err
	}
	defer sender.Close()
	receiver, err := to.listen()
	if err != nil {
		return err
	}
	defer receiver.Close()
	if _, err := sender.WriteTo(make([]byte, size-headers), receiver.LocalAddr()); err != nil {
		return err
	}
	if err := receiver.SetReadDeadline(time.Now().Add(2 * time.Second)); err != nil {
		return err
	}
	n, err := receiver.Read(make([]byte, size))
	if err == nil && n != size-headers {
		err = fmt.Errorf("%d of %d bytes arrived", n+headers, size)
	}
	return err
}
