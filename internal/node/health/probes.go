package health

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"

	"nodeagent/internal/host/cri"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/plan"
)

// These probes cost too much to run at every check. A verification stores their names.
const (
	// PodStarts starts an empty pod.
	PodStarts = "pod"
	// LogsServed checks that the kubelet presents a certificate on the port for logs and exec.
	LogsServed = "logs"
	// NamesServed checks that the API server's certificate has the names that nodes and pods connect to.
	NamesServed = "names"
)

// ProbesOf returns the probes that apply to a plan.
func ProbesOf(p *plan.Plan) []string {
	probes := []string{PodStarts}
	if p.Tools.KubeletAddress != "" {
		probes = append(probes, LogsServed)
	}
	if p.Invariants.Port != "" {
		probes = append(probes, NamesServed)
	}
	return probes
}

// RunProbe runs one probe on the host, which must be running the plan.
func (c *Checker) RunProbe(ctx context.Context, probe string, p *plan.Plan) error {
	switch probe {
	case PodStarts:
		if err := startPod(ctx, p); err != nil {
			return fmt.Errorf("no new pod can start: %w", err)
		}
	case LogsServed:
		cert, err := served(ctx, p.Tools.KubeletAddress, "")
		if err == nil && time.Now().After(cert.NotAfter) {
			err = fmt.Errorf("it expired on %s", cert.NotAfter.Format(time.DateOnly))
		}
		if err != nil && p.Node.Dependencies.ServingCert && !p.Node.Master {
			err = cmp.Or(c.whyUnsigned(ctx), err)
		}
		if err != nil {
			return fmt.Errorf("the kubelet has no certificate for logs and exec to use: %w", err)
		}
	case NamesServed:
		return servesNames(ctx, p.Invariants)
	}
	return nil
}

// whyUnsigned returns what has become of the kubelet's request for a serving certificate, if that is the cause.
func (c *Checker) whyUnsigned(ctx context.Context) error {
	api, err := c.API()
	if err != nil {
		return err
	}
	request, err := api.NewestServingRequest(ctx, c.Name)
	switch decision := client.Decision(request); {
	case err != nil || request.Name == "" || decision.Type == certificatesv1.CertificateApproved:
		return err
	case decision.Type == "":
		return fmt.Errorf("no master has decided on its request %s; they need VERIFY_KUBELET_CERTS too",
			request.Name)
	default:
		return fmt.Errorf("the master refuses it one: %s", decision.Message)
	}
}

// startPod starts an empty pod. If the agent has no pod address to assign, the pod uses the host's network, because a
// network add-on may itself be waiting for this node.
func startPod(ctx context.Context, p *plan.Plan) error {
	runtime := cri.Runtime(p.Tools.ContainerdSocket)
	if p.Node.Networked && (len(p.Node.PodRange) > 0 || rootfs.FS("").Exists(plan.AllocatedNetwork)) {
		err := runtime.TrySandbox(ctx, p.Tools.CgroupParent, false)
		if err == nil || !strings.Contains(err.Error(), "no IP addresses available") {
			return err
		}
	}
	return runtime.TrySandbox(ctx, p.Tools.CgroupParent, true)
}

func servesNames(ctx context.Context, invariants plan.Invariants) error {
	names := append(slices.Clone(invariants.Names), "kubernetes.default.svc")
	if services, err := netip.ParsePrefix(append(slices.Clone(invariants.Services), "")[0]); err == nil {
		names = append(names, services.Masked().Addr().Next().String())
	}
	for _, name := range names {
		name = strings.Replace(name, "*", "any", 1)
		cert, err := served(ctx, net.JoinHostPort(plan.Loopback, invariants.Port), name)
		if err == nil {
			err = cert.VerifyHostname(name)
		}
		if err != nil {
			return fmt.Errorf("the API server does not answer to %s, which nodes or pods dial: %w", name, err)
		}
	}
	return nil
}

// served returns the certificate that an address presents for a server name. No data is sent, so
// the certificate does not have to be trusted.
func served(ctx context.Context, address, name string) (*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var leaf *x509.Certificate
	dialer := tls.Dialer{Config: &tls.Config{
		ServerName: name, InsecureSkipVerify: true,
		VerifyConnection: func(s tls.ConnectionState) error {
			leaf = s.PeerCertificates[0]
			return nil
		},
	}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	conn.Close()
	return leaf, nil
}
