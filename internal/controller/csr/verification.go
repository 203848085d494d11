package csr

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"nodeagent/internal/api"
	"nodeagent/internal/await"
	"nodeagent/internal/cloud"
	"nodeagent/internal/controller/informer"
	"nodeagent/internal/controller/rounds"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/kube/records"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/plain"
)

const (
	// surveyInterval is the time between two checks of the kubelets. verifiedInterval applies once all have passed.
	surveyInterval   = 5 * time.Second
	verifiedInterval = time.Minute
	handshakeTimeout = 2 * time.Second
	// maxNamed is how many nodes the ConfigMap lists.
	maxNamed = 20
)

// awaitKubelets tells the masters to verify kubelets once every kubelet can be verified. It never reverses that,
// because a single node could then turn verification off for the whole cluster.
func (r *Reconciler) awaitKubelets(ctx context.Context, nodes *informer.Nodes) {
	passed := map[types.UID]bool{}
	for ctx.Err() == nil {
		view := nodes.View()
		if !view.Current {
			rounds.Next{Changed: [2]<-chan struct{}{view.Changed}}.Wait(ctx)
			continue
		}
		pause := surveyInterval
		was, err := r.config.API.KubeletVerification(ctx)
		switch {
		case err != nil:
		case was != nil && was.On:
			pause = verifiedInterval
		default:
			if now := r.survey(ctx, view.Items, passed); ctx.Err() == nil && (was == nil || now != *was) {
				err = r.publish(ctx, now)
			}
		}
		r.failures.Warn(ctx, "cannot record whether kubelets are verified", err)
		await.Sleep(ctx, pause)
	}
}

func (r *Reconciler) publish(ctx context.Context, v plan.KubeletVerification) error {
	// Read again: another leader may have turned verification on during the survey.
	if was, err := r.config.API.KubeletVerification(ctx); err != nil || (was != nil && was.On) {
		return err
	}
	if v.On {
		r.config.Log.Info("every kubelet can be verified")
	} else {
		message := "kubelets are not verified yet: " + v.WaitingFor
		r.config.Events.Record("nodes", r.config.Settings.Self,
			api.Event{Reason: "VerificationWaits", Message: message})
	}
	m := coreapply.ConfigMap(plan.VerificationName, metav1.NamespaceSystem).
		WithData(map[string]string{"verified": strconv.FormatBool(v.On), "waitingFor": v.WaitingFor})
	_, err := r.config.API.Core.ConfigMaps(metav1.NamespaceSystem).
		Apply(ctx, m, metav1.ApplyOptions{FieldManager: client.FieldManager, Force: true})
	return client.Explain(err)
}

// survey connects to each kubelet that has not passed yet, and adds those that pass to passed.
func (r *Reconciler) survey(
	ctx context.Context, nodes map[string]*corev1.Node, passed map[types.UID]bool,
) plan.KubeletVerification {
	maps.DeleteFunc(nodes, func(_ string, n *corev1.Node) bool { return passed[n.UID] })
	var (
		mu       sync.Mutex
		blocking []string
	)
	rounds.Each(ctx, nodes, func(ctx context.Context, name string, node *corev1.Node) {
		err := r.dialKubelet(ctx, node)
		why := blocksVerification(node, err, func() cloud.Found { return r.config.FindVM(ctx, node.Spec.ProviderID) })
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			passed[node.UID] = true
		} else if why != "" {
			blocking = append(blocking, name+" ("+why+")")
		}
	})
	slices.Sort(blocking)
	return plan.KubeletVerification{On: len(blocking) == 0, WaitingFor: plain.Some(blocking, maxNamed)}
}

// blocksVerification says why a node keeps the masters from verifying kubelets, or is "".
func blocksVerification(node *corev1.Node, dialErr error, find func() cloud.Found) string {
	asksForCert, ready := records.Dependencies(node).ServingCert, records.IsReady(node)
	untrusted := errors.As(dialErr, new(*tls.CertificateVerificationError))
	switch {
	case dialErr == nil:
		return ""
	case asksForCert && !untrusted && !ready: // the node is down, and gets a certificate when it returns
		return ""
	case ready && asksForCert:
		return "it has no certificate yet, or cannot be reached"
	case ready:
		return "it lacks VERIFY_KUBELET_CERTS"
	}
	switch found := find(); {
	case found.Err != nil:
		return "it is down, and its VM is not known to be gone; delete the Node if it is"
	case found.Is(cloud.Ref{ID: node.Labels[plan.InstanceLabel]}):
		return "it is down, and its VM is " + found.State
	}
	return ""
}

// dialKubelet makes the TLS handshake that a verifying API server would make.
func (r *Reconciler) dialKubelet(ctx context.Context, node *corev1.Node) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeHostName, corev1.NodeExternalIP} {
		for _, a := range node.Status.Addresses {
			if a.Type != kind {
				continue
			}
			config := &tls.Config{RootCAs: r.config.Roots, MinVersion: tls.VersionTLS12}
			port := strconv.Itoa(int(node.Status.DaemonEndpoints.KubeletEndpoint.Port))
			conn, err := r.config.DialTLS(ctx, net.JoinHostPort(a.Address, port), config)
			if err == nil {
				conn.Close()
			}
			return err
		}
	}
	return errors.New("it has no address")
}
