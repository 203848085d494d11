package controller

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"nodeagent/internal/cloud"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/kube/kubeapi"
)

// answerRequests decides the kubelets' requests for serving certificates. Their signer signs any name at all.
func (c *controller) answerRequests(
	ctx context.Context, nodes *kubeapi.Mirror[kubeapi.Node], requests *kubeapi.Mirror[kubeapi.CSR],
) {
	for {
		all, news := requests.View()
		registered, nodeNews := nodes.View()
		if registered != nil {
			nodeNews = nil
			each(ctx, newestPending(all), func(ctx context.Context, name string, csr kubeapi.CSR) {
				if c.limits.asksOf.of(name).Allow() {
					c.answer(ctx, name, csr, registered)
				}
			})
		}
		if !nextRound(ctx, nodes, news, nodeNews) {
			return
		}
	}
}

// newestPending returns one request for each node that has any, so that none can crowd the others out.
// One that no node has made is left to whoever expects it.
func newestPending(all map[string]kubeapi.CSR) map[string]kubeapi.CSR {
	pending := map[string]kubeapi.CSR{}
	for _, csr := range all {
		name, ofNode := strings.CutPrefix(csr.Spec.Username, kube.NodeUser)
		ofNode = ofNode && kube.IsDNSName(name) && slices.Contains(csr.Spec.Groups, kube.NodeGroup)
		older := csr.Metadata.CreationTimestamp.Before(pending[name].Metadata.CreationTimestamp)
		if ofNode && csr.Decision().Type == "" && !older {
			pending[name] = csr
		}
	}
	return pending
}

func (c *controller) answer(ctx context.Context, name string, csr kubeapi.CSR, nodes map[string]kubeapi.Node) {
	err := c.judge(ctx, name, csr, nodes)
	if err != nil {
		c.report(ctx, "Serving", name, err)
	}
	if refusal, ok := errors.AsType[*cloud.Refusal](err); ok {
		c.warn(ctx, "denying a request", c.decide(ctx, csr, "Denied", refusal.Reason, refusal.Message))
	} else if err == nil {
		c.warn(ctx, "approving a request",
			c.decide(ctx, csr, "Approved", "OwnNames", "all its names are the node's own"))
	}
}

func (c *controller) judge(ctx context.Context, name string, csr kubeapi.CSR, nodes map[string]kubeapi.Node) error {
	request, err := csr.Parse()
	if err != nil || !isForNode(request, name) {
		return cloud.Refuse(cloud.WrongName, "the certificate that is asked for is not that of the node %s", name)
	}
	hosts := hostsOf(request)
	if err := c.checkReserved(hosts); err != nil {
		return err
	}
	held, err := c.holderOf(ctx, name)
	if err != nil {
		return err
	}
	if ref := held.record.ref(); ref.ID != "" {
		// Once that VM is gone, one with a token may have its name.
		if found := c.vms.find(ctx, ref.ProviderID); found.Err != nil || found.Is(ref) || !c.Tokens {
			return checkAgainstVM(hosts, ref, found)
		}
	}
	switch {
	case len(c.Identities) > 0 && !c.Tokens:
		return fmt.Errorf("the masters take no token, and %s has yet to prove which VM it is; "+
			"give it JOIN_METHOD: identity", name)
	case held.node.Metadata.UID == "":
		return errors.New("its Node has yet to register")
	}
	return checkAgainstNodes(hosts, held.node, nodes)
}

// hostsOf returns a request's names in lower case, and its addresses as netip spells them.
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

func notIts(host, whose string) error {
	return cloud.Refuse(cloud.NotItsAddress, "the kubelet asks to serve as %.253s, which is %s; "+
		"check NODE_IP and HOSTNAME_OVERRIDE", host, whose)
}

// checkReserved refuses what no kubelet may serve as, whatever its VM or its Node says.
func (c *controller) checkReserved(hosts []string) error {
	for _, host := range hosts {
		addr, err := netip.ParseAddr(host)
		switch {
		case kube.Covers(c.ServerNames, host):
			return notIts(host, "the API server's")
		case slices.ContainsFunc(c.Services, func(p netip.Prefix) bool { return p.Contains(addr) }),
			strings.Contains(host+".", ".svc."), strings.HasSuffix(host, ".pod."+c.Domain):
			return notIts(host, "a Service's or a pod's")
		case err != nil && c.isMastersName(host):
			return notIts(host, "a master's")
		case err != nil && !kube.IsDNSName(host), err == nil && !addr.IsGlobalUnicast():
			return notIts(host, "no one machine's")
		}
	}
	return nil
}

func checkAgainstVM(hosts []string, ref cloud.Ref, found cloud.Found) error {
	if found.Err != nil {
		return fmt.Errorf("asking the cloud about the VM: %w", found.Err)
	}
	if !found.Is(ref) {
		return cloud.Refuse(cloud.UnknownInstance, "the VM that has joined under this name, %s, is gone", ref.ID)
	}
	for _, host := range hosts {
		addr, _ := netip.ParseAddr(host) // a name is no address of the VM's
		if host != found.Name && !slices.Contains(found.Hostnames, host) && !slices.Contains(found.Addresses, addr) {
			return notIts(host, "not its VM's, by the cloud's word")
		}
	}
	return nil
}

// checkAgainstNodes judges a node that has joined by token, of which there is only its own word.
func checkAgainstNodes(hosts []string, node kubeapi.Node, all map[string]kubeapi.Node) error {
	name := node.Metadata.Name
	for _, host := range hosts {
		_, err := netip.ParseAddr(host)
		switch {
		case !answersTo(node, host):
			return notIts(host, "not among its Node's addresses")
		case err != nil && strings.Count(host, ".") < 2 && !strings.HasPrefix(name+".", host+"."):
			return notIts(host, "short enough to be a Service's")
		}
		for other, n := range all {
			// The address of a node that is down may have gone to a new VM.
			if other != name && answersTo(n, host) && (other == host || n.IsMaster() || n.Ready().Status == "True") {
				return notIts(host, "the node "+other+"'s")
			}
		}
	}
	if node.IsMaster() {
		return cloud.Refuse(cloud.MastersName, "%s is a master, which issues its own", name)
	}
	return nil
}

func answersTo(node kubeapi.Node, host string) bool {
	for _, a := range node.Status.Addresses {
		addr, err := netip.ParseAddr(a.Address)
		if strings.EqualFold(a.Address, host) || (err == nil && addr.String() == host) {
			return true
		}
	}
	return node.Metadata.Name == host
}
