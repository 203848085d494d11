package csr

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"nodeagent/internal/cloud"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/kube/records"
	"nodeagent/internal/plan"
)

// hostsOf returns a request's names in lower case, and its addresses in canonical form.
func hostsOf(request *x509.CertificateRequest) (hosts []string) {
	for _, name := range request.DNSNames {
		hosts = append(hosts, strings.ToLower(name))
	}
	for _, ip := range request.IPAddresses {
		addr, _ := netip.AddrFromSlice(ip) // the parser has checked its length
		hosts = append(hosts, addr.Unmap().String())
	}
	return hosts
}

func notOwn(host, whose string) error {
	return cloud.Refuse(cloud.NotItsAddress, "the kubelet asks to serve as %.253s, which is %s; "+
		"check NODE_IP and HOSTNAME_OVERRIDE", host, whose)
}

// checkReserved refuses the names and addresses that no kubelet may have, whatever its VM or its Node says.
func checkReserved(c plan.Controller, hosts []string) error {
	for _, host := range hosts {
		addr, err := netip.ParseAddr(host)
		switch {
		case kube.Covers(c.ServerNames, host):
			return notOwn(host, "the API server's")
		case slices.ContainsFunc(c.Services, func(p netip.Prefix) bool { return p.Contains(addr) }),
			strings.Contains(host+".", ".svc."), strings.HasSuffix(host, ".pod."+c.Domain):
			return notOwn(host, "a Service's or a pod's")
		case err != nil && c.IsMasterName(host):
			return notOwn(host, "a master's")
		case err != nil && !kube.IsDNSName(host), err == nil && !addr.IsGlobalUnicast():
			return notOwn(host, "no one machine's")
		}
	}
	return nil
}

// checkAgainstVM allows only the names and addresses that the cloud lists for the VM.
func checkAgainstVM(hosts []string, ref cloud.Ref, found cloud.Found) error {
	if found.Err != nil {
		return fmt.Errorf("asking the cloud about the VM: %w", found.Err)
	}
	if !found.Is(ref) {
		return cloud.Refuse(cloud.UnknownInstance, "the VM that has joined under this name, %s, is gone", ref.ID)
	}
	for _, host := range hosts {
		addr, _ := netip.ParseAddr(host) // a DNS name gives the zero address, which no VM has
		if host != found.Name && !slices.Contains(found.Hostnames, host) && !slices.Contains(found.Addresses, addr) {
			return notOwn(host, "not its VM's, according to the cloud")
		}
	}
	return nil
}

// checkAgainstNodes checks a node that joined by token. Its Node is the only source, and the node writes that itself.
func checkAgainstNodes(hosts []string, node *corev1.Node, all map[string]*corev1.Node) error {
	name := node.Name
	for _, host := range hosts {
		_, err := netip.ParseAddr(host)
		switch {
		case !answersTo(node, host):
			return notOwn(host, "not among its Node's addresses")
		case err != nil && strings.Count(host, ".") < 2 && !strings.HasPrefix(name+".", host+"."):
			return notOwn(host, "short enough to be a Service's")
		}
		for other, n := range all {
			// The address of a node that is down may have gone to a new VM.
			if other != name && answersTo(n, host) && (other == host || records.IsMaster(n) || records.IsReady(n)) {
				return notOwn(host, "the node "+other+"'s")
			}
		}
	}
	if records.IsMaster(node) {
		return cloud.Refuse(cloud.MastersName, "%s is a master, which issues its own", name)
	}
	return nil
}

func answersTo(node *corev1.Node, host string) bool {
	for _, a := range node.Status.Addresses {
		addr, err := netip.ParseAddr(a.Address)
		if strings.EqualFold(a.Address, host) || (err == nil && addr.String() == host) {
			return true
		}
	}
	return node.Name == host
}
