package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/apply/hostfiles"
	"nodeagent/internal/kube"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/verify/health"
)

const drainAndReset = "drain the node, run nodeagent reset, and boot it again"

// checkIdentity refuses to change what a running Node is.
func (a *Agent) checkIdentity(st *state.State, d *desired) error {
	was, now := st.Node, d.node()
	if st.Current == 0 || !d.steps.Has(step.Services) || (!a.Root.Live() && !a.Daemon) {
		return nil
	}
	var problems problem.List
	role := map[bool]string{true: "a master", false: "a node"}
	switch {
	case was.Master != now.Master:
		problems.Errorf(d.Place("KUBERNETES_MASTER"), "the role cannot change from %s to %s while the host runs; %s", role[was.Master], role[now.Master], drainAndReset)
	case len(st.Good) == 0: // it has never worked, so this may be the mending
	case was.Name != now.Name:
		problems.Errorf(d.Place("HOSTNAME_OVERRIDE"), "the node name cannot change from %s to %s while the host runs; %s", was.Name, now.Name, drainAndReset)
	case !slices.Equal(was.PodRange, now.PodRange) && (len(was.PodRange) > 0 || was.Want == health.Ready):
		variable := map[bool]string{true: "MASTER_IP_RANGE", false: "NODE_IP_RANGE"}[now.Master]
		problems.Errorf(d.Place(variable), "the pod range cannot change from %v to %v while the host runs; %s", was.PodRange, now.PodRange, drainAndReset)
	}
	return problems.Err()
}

// checkRules refuses a change that Kubernetes forbids, or that no rollback could undo.
func (a *Agent) checkRules(ctx context.Context, m *move, d *desired, changes []hostfiles.Change) error {
	if err := checkControlPlane(d); err != nil || m.forced {
		return err
	}
	old := &health.Checker{Subject: m.st.Node.Subject, Systemd: &a.Systemd}
	defer old.Close()
	if m.st.Node.Version != d.Version.Text && !d.Master {
		if err := a.checkJoinVersion(ctx, d); err != nil {
			return err
		}
	}
	if len(m.st.Good) == 0 {
		return nil
	}
	if was, err := kube.ParseVersion(m.st.Node.Version); err == nil && was.Minor != d.Version.Minor {
		if err := checkDrained(ctx, old, d); err != nil {
			return fmt.Errorf("the kubelet stays at %s and does not go to %s: %w", was, d.Version, err)
		}
	}
	credential := func(c hostfiles.Change) bool { return c.Path == plan.CABundle || c.Path == plan.ProxyKubeconfig }
	if m.fresh && slices.ContainsFunc(changes, credential) {
		return checkCredentials(ctx, d)
	}
	return nil
}

// checkControlPlane goes by the record beside etcd's data, which may have come from another VM.
func checkControlPlane(d *desired) error {
	was, _ := kube.ParseVersion(strings.TrimSpace(string(d.stored.Files[d.stored.VersionFile()]))) // zero if there is none
	switch {
	case was.Minor == 0 || !d.stored.HasData:
	case d.Version.Minor < was.Minor:
		return fmt.Errorf("the control plane has run as %s, and cannot go back to the older minor version %s", was, d.Version)
	case d.Version.Minor > was.Minor+1:
		return fmt.Errorf("the control plane cannot skip a minor version, from %s to %s; go to v1.%d first", was, d.Version, was.Minor+1)
	}
	return nil
}

// checkJoinVersion asks briefly. If the master is not up yet, finishNode asks again.
func (a *Agent) checkJoinVersion(ctx context.Context, d *desired) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	api, err := kubeapi.New(d.planned, kubeconfig.Config{Server: d.API.URL(), CAFile: plan.CABundle})
	if err != nil {
		return err
	}
	defer api.Close()
	return checkNotNewer(ctx, api, d)
}

func checkNotNewer(ctx context.Context, api *kubeapi.Client, d *desired) error {
	if server, err := api.Version(ctx); err == nil && d.Version.Minor > server.Minor {
		return fmt.Errorf("the kubelet, %s, must not be newer than the API server, %s; upgrade the masters first", d.Version, server)
	}
	return nil
}

func checkDrained(ctx context.Context, old *health.Checker, d *desired) error {
	var (
		node kubeapi.Node
		pods []string
	)
	api, err := old.API()
	if err == nil {
		node, err = api.Node(ctx, old.Name)
	}
	if running, _ := kube.ParseVersion(node.Status.NodeInfo.KubeletVersion); running.Minor == d.Version.Minor || kubeapi.Code(err) == http.StatusNotFound {
		return nil // a package was upgraded and the machine rebooted, or the Node was deleted
	}
	if err == nil {
		pods, err = api.Undrained(ctx, old.Name)
	}
	advice := "a minor version changes only on a drained node, so run kubectl drain " + old.Name + " --ignore-daemonsets"
	switch {
	case err != nil:
		return fmt.Errorf("cannot tell whether the node is drained: %w", err)
	case len(pods) > 0:
		return fmt.Errorf("%d pods are on it, such as %s; %s", len(pods), pods[0], advice)
	case !node.Spec.Unschedulable:
		return errors.New("it is not cordoned; " + advice)
	}
	return nil
}

// checkCredentials tries a node's new CA and token on the API server in use. A
// rollback keeps the newer credentials, so it could not undo wrong ones.
func checkCredentials(ctx context.Context, d *desired) error {
	inUse, err := kubeapi.Load(os.ReadFile, plan.BootstrapKubeconfig)
	if d.Master || err != nil {
		return checkMasterTrust(d)
	}
	api, err := kubeapi.New(d.planned, kubeconfig.Config{Server: inUse.Server, CAFile: plan.CABundle, Token: d.Credentials.ProxyToken})
	if err != nil {
		return err
	}
	defer api.Close()
	err = health.CanProxy(ctx, api)
	switch code := kubeapi.Code(err); {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return fmt.Errorf("the new CA_CERT is not applied, as it does not verify the API server at %s (%w); during a rotation keep both authorities, in CA_CERT_BUNDLE", inUse.Server, err)
	case !d.Node.NoProxy && (code == http.StatusUnauthorized || code == http.StatusForbidden):
		return fmt.Errorf("the change is not applied yet: %w", err)
	}
	return nil
}
