package controller

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"nodeagent/internal/api"
	"nodeagent/internal/await"
	"nodeagent/internal/cloud"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
)

const (
	// surveyPause is the time between two looks at the kubelets, and settledPause that once they are verified.
	surveyPause  = 5 * time.Second
	settledPause = time.Minute
	// mostNamed is how many nodes the record names.
	mostNamed = 20
)

// awaitKubelets tells the masters to verify kubelets once every one can be. It never takes that back, or
// one node could turn verification off for all.
func (c *controller) awaitKubelets(ctx context.Context, nodes *kubeapi.Mirror[kubeapi.Node]) {
	var passed sync.Map // by the Nodes' UIDs
	for pause := roundPause; await.Sleep(ctx, pause); {
		registered, _ := nodes.View()
		if registered == nil {
			continue
		}
		was, err := c.api.KubeletVerification(ctx)
		pause = surveyPause
		switch {
		case err != nil:
		case was != nil && was.On:
			pause = settledPause
		default:
			if now := c.survey(ctx, registered, &passed); ctx.Err() == nil && (was == nil || now != *was) {
				err = c.publish(ctx, now)
			}
		}
		c.warn(ctx, "recording whether kubelets are verified", err)
	}
}

func (c *controller) publish(ctx context.Context, v plan.KubeletVerification) error {
	if was, err := c.api.KubeletVerification(ctx); err != nil || (was != nil && was.On) { // a survey takes a while
		return err
	}
	if v.On {
		c.log.Info("every kubelet can be verified")
	} else {
		message := "kubelets are not verified yet: " + v.WaitingFor
		c.tell(ctx, "nodes", c.Self, api.Event{Reason: "VerificationWaits", Message: message})
	}
	return c.api.SetKubeletVerification(ctx, v)
}

func (c *controller) survey(ctx context.Context, nodes map[string]kubeapi.Node, passed *sync.Map) plan.KubeletVerification {
	maps.DeleteFunc(nodes, func(_ string, n kubeapi.Node) bool {
		_, known := passed.Load(n.Metadata.UID)
		return known
	})
	var (
		mu      sync.Mutex
		holding []string
	)
	each(ctx, nodes, func(ctx context.Context, name string, node kubeapi.Node) {
		err := c.dialKubelet(ctx, node)
		why := holdsBack(node, err, func() cloud.Found { return c.vms.find(ctx, node.Spec.ProviderID) })
		if err == nil {
			passed.Store(node.Metadata.UID, true)
		} else if why != "" {
			mu.Lock()
			defer mu.Unlock()
			holding = append(holding, name+" ("+why+")")
		}
	})
	slices.Sort(holding)
	if more := len(holding) - mostNamed; more > 0 {
		holding = append(holding[:mostNamed], fmt.Sprint(more, " more"))
	}
	return plan.KubeletVerification{On: len(holding) == 0, WaitingFor: strings.Join(holding, ", ")}
}

// holdsBack says why a node whose kubelet was dialled keeps the masters from verifying, or is "".
func holdsBack(node kubeapi.Node, dialled error, find func() cloud.Found) string {
	switched := node.Dependencies().ServingCert
	unverified := errors.As(dialled, new(*tls.CertificateVerificationError))
	switch {
	case dialled == nil, switched && !unverified && node.Ready().Status != "True": // it is only off
		return ""
	case node.Ready().Status == "True" && switched:
		return "it has no certificate yet, or cannot be reached"
	case node.Ready().Status == "True":
		return "it lacks VERIFY_KUBELET_CERTS"
	}
	switch found := find(); {
	case found.Err != nil:
		return "it is down, and its VM is not known to be gone; delete the Node if it is"
	case found.Is(cloud.Ref{ID: node.Metadata.Labels[plan.InstanceLabel]}):
		return "it is down, and its VM is " + found.State
	}
	return ""
}

// dialKubelet makes the handshake that a verifying API server would.
func (c *controller) dialKubelet(ctx context.Context, node kubeapi.Node) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for _, kind := range []string{"InternalIP", "Hostname", "ExternalIP"} {
		for _, a := range node.Status.Addresses {
			if a.Type != kind {
				continue
			}
			dialer := tls.Dialer{Config: &tls.Config{RootCAs: c.api.TLS().RootCAs, MinVersion: tls.VersionTLS12}}
			port := strconv.Itoa(node.Status.DaemonEndpoints.KubeletEndpoint.Port)
			conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(a.Address, port))
			if err == nil {
				conn.Close()
			}
			return err
		}
	}
	return errors.New("it has no address")
}
