package workload

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"nodeagent/internal/api"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

// Probe is what has become of the request for a probe pod.
type Probe struct {
	// ImageErr says why the host could not make the pod's image, and RequestErr why it could not ask for the pod.
	ImageErr, RequestErr error
	// Status is zero until the controller has answered.
	Status api.ProbeStatus
	// Scheduled is true if the pod has been placed on the node.
	Scheduled bool
	// Ended is the last probe pod that ended, if any. Another one is then asked for.
	Ended *corev1.Pod
	// Answer is nil until the pod has answered the Question. AskErr then says why it has not, if it was asked.
	Question api.ProbeQuestion
	Answer   *api.ProbeAnswer
	AskErr   error
	// Inbound says why the other probe pod cannot connect to this one. Only a new VM asks that.
	Inbound string
}

// ProbeChecks returns the checks that need a probe pod.
func ProbeChecks() []plan.Check {
	return []plan.Check{
		plan.CheckScheduler, plan.CheckNewPod, plan.CheckService, plan.CheckDNS, plan.CheckPodNetwork,
	}
}

// FindProbePod returns the pod that a status names, or nil.
func FindProbePod(pods []corev1.Pod, status api.ProbeStatus) *corev1.Pod {
	i := slices.IndexFunc(pods,
		func(p corev1.Pod) bool { return p.Namespace == api.ProbeNamespace && p.Name == status.Pod })
	if i < 0 {
		return nil
	}
	return &pods[i]
}

func (p *Probe) progress() (steps int) {
	if p == nil {
		return 0
	}
	s := p.Status
	for _, done := range []bool{
		s.Pod != "", p.Scheduled, s.Published, s.Peer.IP != "", s.Peer.Service, s.Peer.DNS, s.Witness.IP != "",
	} {
		if done {
			steps++
		}
	}
	return steps
}

// control reports whether the other probe pod runs on a node without the change, so that its failures show an outage.
func control(peer api.ProbePeer) bool { return peer.Node != "" && !peer.Changed }

// controlPlaneFault is the status of a check that the control plane keeps from passing.
func controlPlaneFault(f Facts) Status {
	if f.Master {
		return Failing
	}
	return Inconclusive
}

// unnoticed returns the result of a check that fails because a component has not acted on a new object.
func unnoticed(f Facts, check plan.Check, format string, args ...any) Result {
	if f.Reconnecting {
		return result(check, Inconclusive, "the API server has only just come back, and "+format, args...)
	}
	return result(check, Failing, format, args...)
}

func probeResults(b state.Baseline, f Facts) []Result {
	if f.Probe == nil || hasNoRoom(f) {
		return nil
	}
	var results []Result
	started := judgeScheduling(f)
	if f.Master {
		results = append(results, Result{Check: plan.CheckScheduler, Status: started.Status, Saw: started.Saw})
	}
	if started.Status == Passed {
		started = judgeStart(b, f)
	}
	results = append(results, started)
	switch started.Status {
	case Passed:
		return append(results, judgeService(f), judgeDNS(b, f), judgePodNetwork(b, *f.Probe))
	case Inconclusive:
		for _, check := range []plan.Check{plan.CheckService, plan.CheckDNS} {
			results = append(results, Result{Check: check, Status: Inconclusive, Saw: started.Saw})
		}
	default:
	}
	return results
}

func judgeScheduling(f Facts) Result {
	const check = plan.CheckNewPod
	switch p := f.Probe; {
	case f.Err != nil:
		return result(check, Inconclusive, "cannot read the Node and its pods: %v", f.Err)
	case p.Scheduled || p.Ended != nil:
		return passed(check)
	case p.ImageErr != nil:
		return result(check, Failing, "cannot make the probe pod's image: %v", p.ImageErr)
	case p.RequestErr != nil:
		return result(check, controlPlaneFault(f), "cannot ask for a probe pod: %v", p.RequestErr)
	case p.Status.ID == "":
		return result(check, controlPlaneFault(f), "nodeagent-controller has not created the probe pod")
	case p.Status.Error != "":
		return result(check, controlPlaneFault(f), "the controller cannot create the probe pod: %s", p.Status.Error)
	case p.Status.Unschedulable != "":
		return result(check, Failing, "a new pod cannot be scheduled on this node: %s", p.Status.Unschedulable)
	default:
		return result(check, controlPlaneFault(f), "the scheduler has not scheduled the probe pod")
	}
}

func judgeStart(b state.Baseline, f Facts) Result {
	const check = plan.CheckNewPod
	p, peer := f.Probe, f.Probe.Status.Peer
	// The other node is known to have started a pod before the change.
	reliablePeer := control(peer) && peer.Node == b.Peer && Requires(b, plan.CheckPodNetwork)
	switch pod := cmp.Or(p.Ended, FindProbePod(f.Pods, p.Status)); {
	case p.Answer != nil:
		return passed(check)
	case pod == nil:
		return result(check, Inconclusive, "the probe pod has been deleted")
	case slices.ContainsFunc(pod.Spec.Containers, mustBePulled):
		return Result{Check: check, Status: Skipped}
	case pod.Status.Reason != "":
		return result(check, Failing, "the kubelet ended a new pod (%s): %s", pod.Status.Reason, pod.Status.Message)
	case trouble(pod) != "":
		return result(check, Failing, "a new pod does not run%s", trouble(pod))
	case p.AskErr != nil:
		return result(check, Failing, "the host cannot reach a new pod: %v", p.AskErr)
	case reliablePeer && peer.IP == "" && !f.Master:
		return result(check, Inconclusive, "new pods do not start on %s either", peer.Node)
	default:
		return unnoticed(f, check, "the kubelet does not start a new pod: %s",
			cmp.Or(p.Status.Warning, "it gives no reason in the Events of the namespace "+api.ProbeNamespace))
	}
}

// mustBePulled is true under the admission plugin AlwaysPullImages. No registry has the probe's image.
func mustBePulled(c corev1.Container) bool { return c.ImagePullPolicy == corev1.PullAlways }

func judgeService(f Facts) Result {
	const check = plan.CheckService
	switch p := f.Probe; {
	case p.Answer.Service == "":
		return passed(check)
	case !p.Status.Published:
		return result(check, controlPlaneFault(f), "the controller manager has not given a new Service its endpoint")
	case control(p.Status.Peer) && p.Status.Peer.IP != "" && !p.Status.Peer.Service && !f.Master:
		return result(check, Inconclusive, "new Services do not work on %s either", p.Status.Peer.Node)
	default:
		return unnoticed(f, check, "a new pod cannot reach a new Service: %s", p.Answer.Service)
	}
}

func judgeDNS(b state.Baseline, f Facts) Result {
	const check = plan.CheckDNS
	switch p := f.Probe; {
	case p.Status.DNS == api.DNSAbsent && f.Master && Requires(b, check):
		return result(check, Failing, "the Service kube-system/kube-dns is gone")
	case !p.Question.DNS:
		return Result{Check: check, Status: Skipped}
	case p.Answer.DNS == "":
		return passed(check)
	case p.Status.DNS == api.DNSDown:
		return result(check, Inconclusive, "the Service kube-system/kube-dns has no ready pod")
	case control(p.Status.Peer) && p.Status.Peer.Service && !p.Status.Peer.DNS:
		return result(check, Inconclusive, "DNS does not work on %s either: %s", p.Status.Peer.Node, p.Answer.DNS)
	default:
		return unnoticed(f, check, "a new pod cannot resolve a Service's name: %s", p.Answer.DNS)
	}
}

func judgePodNetwork(b state.Baseline, p Probe) Result {
	const check = plan.CheckPodNetwork
	switch peer := p.Status.Peer; {
	case p.Question.PeerIP != "" && p.Answer.Peer == "":
		return passed(check)
	case peer.Node == "":
		return Result{Check: check, Status: Skipped}
	case p.Question.PeerIP == "":
		return result(check, Inconclusive, "the probe pod on %s does not run", peer.Node)
	case peer.Node != b.Peer:
		return result(check, Inconclusive, "a pod on %s cannot be reached, and was not tried before the change: %s",
			peer.Node, p.Answer.Peer)
	default:
		return result(check, Failing, "a new pod cannot reach a pod on %s: %s", peer.Node, p.Answer.Peer)
	}
}
