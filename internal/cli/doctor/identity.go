package doctor

import (
	"context"
	"errors"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"

	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/kube/records"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// byIdentity returns the generation in use if it joins by identity, or else nil.
func (e *exam) byIdentity() *state.Generation {
	g, err := store.Generation(e.root, e.st.Current)
	if err != nil || g.Plan == nil || !g.Plan.Node.Dependencies.Identity {
		return nil
	}
	return &g
}

// admission returns true if the node still has to join by identity. In that case it also asks the
// masters whether they would admit the node.
func (e *exam) admission(ctx context.Context) bool {
	data, _ := e.root.ReadFile(plan.KubeletClientCert) // an unreadable certificate counts as absent
	g := e.byIdentity()
	if expires, _ := pki.FirstExpiry(data); g == nil || time.Now().Before(expires) {
		return false
	}
	if !e.askAdmission(ctx, g, e.problem) {
		e.problem("identity", "none needed if the daemon is running; otherwise run nodeagent boot",
			"the kubelet has no valid certificate yet, though the masters would admit this VM")
	}
	return true
}

// askAdmission asks the masters whether they would admit this VM. If not, it reports why and returns true.
func (e *exam) askAdmission(ctx context.Context, g *state.Generation, report func(_, _, _ string, _ ...any)) bool {
	_, err := bootstrap.Ask(ctx, g.Plan, g.Input,
		bootstrap.Request{DryRun: true, Returning: e.root.Exists(plan.KubeletClientCert)})
	switch {
	case errors.Is(err, bootstrap.ErrRefused):
		cause, fix, found := strings.Cut(err.Error(), "; ")
		if !found {
			fix = "see kubectl get events --field-selector reason=JoinRefused"
		}
		report("identity", fix, "%s", cause)
	case errors.Is(err, bootstrap.ErrClosed):
		report("join-port", "see systemctl status "+plan.ControllerUnit+" on the masters", "%v", err)
	case err != nil:
		report("cloud-api",
			"if this persists, check the cloud roles of the VM and the masters, "+
				"and that they can reach the cloud's API",
			"%v", err)
	}
	return err != nil
}

// certificates checks the Node's identity labels and the kubelet's serving certificate.
func (e *exam) certificates(ctx context.Context, api *client.Client, node *corev1.Node) {
	own := policy.Node{Instance: node.Labels[plan.InstanceLabel]}
	if g := e.byIdentity(); g != nil && !own.Attested(e.st.Instance) {
		if !e.askAdmission(ctx, g, e.warning) {
			e.warning("identity",
				"if this persists, run nodeagent boot, and check "+plan.ControllerUnit+" on the masters",
				"the Node lacks the labels of its identity")
		}
	}
	v, _ := api.KubeletVerification(ctx) // another check reports an outage
	switch serves := records.Dependencies(node).ServingCert; {
	case e.st.Node.Master && serves && v != nil && !v.On:
		e.warning("verification", "set VERIFY_KUBELET_CERTS: true on those nodes, or delete them",
			"the masters do not verify kubelets yet, as they wait for %s", v.WaitingFor)
	case e.st.Node.Master:
	case !serves && v != nil && v.On:
		e.problem("serving-certificate", "give this node VERIFY_KUBELET_CERTS: true",
			"the masters verify kubelets, and this one signs its own certificate, so logs and exec fail")
	case serves:
		e.servingRequest(ctx, api, v != nil)
	}
}

func (e *exam) servingRequest(ctx context.Context, api *client.Client, signed bool) {
	report := e.problem
	if e.root.Exists(plan.KubeletServerCert) {
		report = e.warning
	}
	request, _ := api.NewestServingRequest(ctx, e.st.Node.Name)
	switch decision := client.Decision(request); {
	case request.Name == "":
	case decision.Type == certificatesv1.CertificateDenied || decision.Type == certificatesv1.CertificateFailed:
		report("serving-certificate", "correct that cause; the kubelet retries automatically",
			"the kubelet is refused a serving certificate: %s", decision.Message)
	case decision.Type == "" && !signed:
		report("serving-certificate", "give the masters VERIFY_KUBELET_CERTS: true",
			"no master approves the kubelet's request %s for a serving certificate", request.Name)
	case decision.Type == "":
		report("serving-certificate", "see kubectl get events --field-selector reason=ServingDelayed",
			"the kubelet's request %s for a serving certificate is not decided yet", request.Name)
	}
}
