// Package workload decides whether workloads are doing worse on a host than they were before a change. It does no I/O.
//
// NewBaseline records the facts from before the change, and Judge compares later facts with that record. A check that
// was already failing does not count.
package workload

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"nodeagent/internal/api"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

// Status is how a check came out. A greater value is worse.
type Status int

// The statuses.
const (
	// Skipped means that the check does not apply.
	Skipped Status = iota
	Passed
	// Inconclusive means that something other than this host keeps the check from passing.
	Inconclusive
	// Failing means that the check does not pass, but may do so soon. It fails if that lasts.
	Failing
	// Failed means that waiting cannot help.
	Failed
)

// Result is the outcome of one check.
type Result struct {
	Check plan.Check
	// Subject is the URL, image or controller that was checked, if the check has several.
	Subject string
	Status  Status
	// Saw says why the check did not pass.
	Saw string
}

func result(check plan.Check, status Status, format string, args ...any) Result {
	return Result{Check: check, Status: status, Saw: fmt.Sprintf(format, args...)}
}

func passed(check plan.Check) Result { return Result{Check: check, Status: Passed} }

func (r Result) requirement() state.Requirement {
	return state.Requirement{Check: string(r.Check), Subject: r.Subject}
}

// String names the check, and says what it saw.
func (r Result) String() string {
	switch r.Status {
	case Skipped, Passed:
		return ""
	case Inconclusive:
		return fmt.Sprintf("the check %s is inconclusive: %s", r.Check, r.Saw)
	default:
		return fmt.Sprintf("the check %s failed: %s", r.Check, r.Saw)
	}
}

// Facts is one look at the host and its cluster.
type Facts struct {
	Now    time.Time
	Master bool
	// Err says why the Node or its pods could not be read. Node is nil if they could not, or were not asked for.
	Err  error
	Node *corev1.Node
	Pods []corev1.Pod
	// Reconnecting is true on a node that lost the API server so recently that the kubelet, kube-proxy and CoreDNS may
	// not be watching it again yet.
	Reconnecting bool
	// Probe is nil if no probe pod was asked for.
	Probe  *Probe
	Addons []Addon
	// Results are those of the checks that are one request, and so need no judgement.
	Results []Result
}

// NewBaseline returns what a change must preserve. With waits, a check that an outage prevents now must pass once the
// outage is over.
func NewBaseline(f Facts, waived []plan.Check, waits bool) state.Baseline {
	b := state.Baseline{Waits: waits, Addons: readyAddons(f.Addons)}
	for _, check := range waived {
		b.Waived = append(b.Waived, string(check))
	}
	if f.Node != nil {
		b.Conditions, b.Allocatable, b.Pods = goodConditions(f.Node), allocatable(f.Node), readyPods(f)
	}
	if f.Probe != nil {
		b.Peer, b.Full = f.Probe.Status.Peer.Node, hasNoRoom(f)
	}
	for _, r := range slices.Concat(probeResults(b, f), f.Results) {
		// Two nodes may never have had a route between them, so that check must have been seen to pass.
		awaited := waits && r.Status == Inconclusive && r.Check != plan.CheckPodNetwork && r.Check != plan.CheckPull
		if (r.Status == Passed || awaited) && !isWaived(b, r.Check) && !slices.Contains(b.Required, r.requirement()) {
			b.Required = append(b.Required, r.requirement())
		}
	}
	return b
}

func isWaived(b state.Baseline, check plan.Check) bool {
	return slices.Contains(b.Waived, string(check))
}

// Requires reports whether any of the checks must pass.
func Requires(b state.Baseline, checks ...plan.Check) bool {
	return slices.ContainsFunc(b.Required,
		func(r state.Requirement) bool { return slices.Contains(checks, plan.Check(r.Check)) })
}

// Subjects returns the subjects for which a check must pass.
func Subjects(b state.Baseline, check plan.Check) []string {
	var subjects []string
	for _, r := range b.Required {
		if r.Check == string(check) {
			subjects = append(subjects, r.Subject)
		}
	}
	return subjects
}

// Verdict is the outcome of all checks.
type Verdict struct {
	// Result is the worst result. Its status is at least Passed.
	Result
	// Progress grows as the checks come closer to passing.
	Progress int
	// Unproven is true if the node has no room for the probe pod.
	Unproven bool
}

// Judge compares the facts with a baseline.
func Judge(b state.Baseline, f Facts) Verdict {
	results := slices.DeleteFunc(slices.Concat(probeResults(b, f), f.Results),
		func(r Result) bool { return !slices.Contains(b.Required, r.requirement()) })
	results = append(results, unreadable(f)...)
	if f.Node != nil {
		results = append(results, judgeConditions(b, f.Node), judgeCapacity(b, f))
		results = append(results, judgePods(b, f, results)...)
	}
	results = append(results, judgeAddons(b, f.Addons)...)
	v := verdictOf(f, slices.DeleteFunc(results, func(r Result) bool { return isWaived(b, r.Check) }))
	v.Unproven = b.Full || hasNoRoom(f)
	return v
}

// Survey returns the worst result of the checks that take time to pass. It shows when the facts are complete enough for
// NewBaseline. starting is true if one of them may only be waiting for a pod, a Service or a controller.
func Survey(f Facts) (v Verdict, starting bool) {
	var b state.Baseline
	if f.Probe != nil {
		b.Peer = f.Probe.Status.Peer.Node
	}
	results := slices.DeleteFunc(slices.Clone(f.Results),
		func(r Result) bool { return r.Check != plan.CheckControllers })
	results = slices.Concat(probeResults(b, f), results, unreadable(f))
	return verdictOf(f, results), slices.ContainsFunc(results, func(r Result) bool {
		noRoute := r.Check == plan.CheckPodNetwork && r.Status == Failing
		return r.Status > Passed && !noRoute && (r.Check != plan.CheckDNS || f.Probe.Status.DNS != api.DNSDown)
	})
}

// unreadable returns a result if the API server did not answer.
func unreadable(f Facts) []Result {
	if f.Err == nil {
		return nil
	}
	return []Result{result(plan.CheckPods, Inconclusive, "cannot read the Node and its pods: %v", f.Err)}
}

func verdictOf(f Facts, results []Result) Verdict {
	v := Verdict{Result: Result{Status: Passed}, Progress: f.Probe.progress()}
	order := plan.AllChecks()
	slices.SortStableFunc(results,
		func(a, b Result) int { return cmp.Compare(slices.Index(order, a.Check), slices.Index(order, b.Check)) })
	for _, r := range results {
		if r.Status == Passed {
			v.Progress++
		} else if r.Status > v.Status {
			v.Result = r
		}
	}
	return v
}
