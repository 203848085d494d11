package policy

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
	"nodeagent/internal/units"
)

// Situation is all that a decision follows from.
type Situation struct {
	Now     time.Time
	Request Request
	State   *state.State
	// Current is nil if there is no generation that can be read.
	Current *state.Generation
	Target  Target
	// Input is the target's, resolved. It is nil if that has become invalid since the plan was stored.
	Input *settings.Result
	// Stored is a master's data and keys.
	Stored master.Stored
	Data   Data
	// Unmounted says that the master disk has yet to be mounted, and Blank that etcd has no data.
	Unmounted, NoData bool
	// Variables are those in which a new document differs from the current one.
	Variables []string
	// Hosted says that the host runs, or that a daemon keeps it as if it did.
	Hosted bool
	// Live says that it does run, and Unattended that it is the daemon that asks.
	Live, Unattended bool
	// Documents are the IDs of the current one and the target's, if the target is a change that can wait.
	Documents struct{ Running, Wants string }
	// Agent is this program's build.
	Agent string

	// Changed are the files whose content differs from the target's.
	Changed []string
	// NewBinds says that the kubelet's directories are to be mounted from another disk.
	NewBinds bool
	// Running and Missing are what systemd says of containerd, the kubelet and etcd.
	Running, Missing []string

	Answers
}

// Verb is what is decided.
type Verb int

// The verbs.
const (
	// Ask needs an answer to the decision's Question first.
	Ask Verb = iota
	Refuse
	Wait
	// Proceed is for a change, a repair and a rollback alike, which the target's Cause tells apart.
	Proceed
)

// Need says how much a precaution is needed.
type Need int

// The needs.
const (
	Needless Need = iota
	// IfAble goes on without it, where refusing would only keep a master down.
	IfAble
	Required
)

// Decision is what to do.
type Decision struct {
	Verb Verb
	// Question is for Ask. With Proceed it may be AskHealth, which only Trial
	// depends on, and which is best answered just before the files are written.
	Question Question
	// Reason is why it is refused.
	Reason error
	// Until is when the wait ends.
	Until time.Time

	// Restarts are the units to restart, or to stop if they have left the plan. Some may be owed from an earlier run.
	Restarts []string
	// Lock says that no other master may be restarting meanwhile.
	Lock Need
	// Rollout names the change among the masters. It is empty for a restart that is no change.
	Rollout string
	// Used is the turn in its pool that the change takes, if any. Queued says that it has yet to be given that.
	Used   state.Slot
	Queued bool
	// Drain says that the host is to drain itself first.
	Drain  bool
	Backup Need
	Data   DataSteps
	// Forced is the FORCE_CHANGE that has acted once the target is written.
	Forced string
	// Verification is the one that the host is on once the target is written, if any.
	Verification *state.Verification
}

// Refusal is a rule's objection to a change that is valid in itself.
type Refusal struct{ error }

func (r Refusal) Unwrap() error { return r.error }

func refuse(reason error) Decision { return Decision{Verb: Refuse, Reason: Refusal{reason}} }

// Decide says what may be done about a target, and with which precautions.
func Decide(s Situation) Decision {
	if err := s.checkHost(); err != nil {
		return refuse(err)
	}
	if due := s.due(); s.Now.Before(due) {
		return Decision{Verb: Wait, Until: due}
	}
	d := Decision{Verb: Proceed, Restarts: s.State.Pending, Verification: s.State.Verification, Forced: s.State.Forced}
	if !s.Target.Steps.Has(step.Services) {
		return d
	}
	restarts := s.restarts()
	d.Restarts = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.State.Pending, restarts))))
	d.Lock, d.Rollout = s.turn(restarts), s.rollout()
	var err error
	d.Data, err = s.dataSteps()
	if err == nil && s.Target.Cause != FailedVerification {
		err = s.permit(&d, restarts)
	}
	if err == nil && s.Target.Cause != FailedVerification {
		err, d.Backup, d.Drain = s.checkCluster(d), s.backup(), s.drainsItself() && s.isUndrained()
	}
	if question, ok := errors.AsType[Question](err); ok {
		return Decision{Verb: Ask, Question: question}
	} else if err != nil {
		return refuse(err)
	}
	if s.Target.Cause == NewInput && s.Input.Force != "" {
		d.Forced = s.Input.Force
	}
	d.Verification, d.Question = s.trial(restarts)
	return d
}

// Forced reports whether the operator has overruled all that waits for the cluster, or asks it.
func (s Situation) Forced() bool {
	if s.Request.Force || s.Target.Cause != NewInput {
		return s.Request.Force
	}
	return !slices.Contains([]string{"", s.State.Forced, s.Stored.ClusterIdentity().Forced}, s.Input.Force)
}

// urgent reports whether the target is forced, or comes with a restore or a fresh start, and so waits for nothing.
func (s Situation) urgent() bool {
	return s.Forced() || s.restoring() || s.startsAfresh()
}

// rejection returns the target's own, if it is being tried again.
func (s Situation) rejection() *state.Rejection {
	switch r := s.State.Rejected; {
	case s.Target.Cause == NewInput && r.Open() && r.Fingerprint == s.Target.Input.Fingerprint():
		return r
	case s.Target.Cause == NewPlan && s.State.RejectedPlan.Open():
		return s.State.RejectedPlan
	}
	return nil
}

// optional reports whether the target is a change that the host can do without, and so may wait for and undo.
func (s Situation) optional() bool { return s.Target.Cause.CanWait() }

// due returns when the daemon may apply a change to a host that has worked.
func (s Situation) due() time.Time {
	if s.Request.Seen.IsZero() || !s.optional() || len(s.State.Good) == 0 || s.Current == nil {
		return time.Time{}
	}
	if !s.Current.Steps.HasAll(s.Request.Steps) { // a person has begun this change, with --only
		return time.Time{}
	}
	inTurns := s.inForceOrNew().Limit != "" && s.Live
	if s.urgent() || inTurns {
		return time.Time{}
	}
	return s.Request.Seen.Add(share(s.Input.Name, s.Input.RolloutSpread))
}

// share returns a host's part of a spread, the same each time.
func share(host string, spread time.Duration) time.Duration {
	sum := sha256.Sum256([]byte(host))
	return time.Duration(float64(binary.BigEndian.Uint64(sum[:])) / math.MaxUint64 * float64(spread))
}

// restarts returns the units whose files or program change, and those that leave the plan.
func (s Situation) restarts() []string {
	p := s.Target.Plan
	restarts := p.Readers(s.Changed)
	for _, name := range s.State.Node.Names() {
		if !slices.Contains(p.UnitNames(), name) || s.otherBuild(name) {
			restarts = append(restarts, name)
		}
	}
	return restarts
}

// otherBuild reports whether a unit's program is known to differ from the one that it was started for.
func (s Situation) otherBuild(unit string) bool {
	was, now := s.State.Node.Unit(unit).Build, s.Target.Plan.Unit(unit).Build
	return was != "" && now != "" && was != now
}

// turn is required for a change. A repair or a renewal may be what brings the API server back.
func (s Situation) turn(restarts []string) Need {
	switch {
	case len(restarts) == 0 || !s.State.Node.Shared || len(s.State.Good) == 0:
		return Needless
	case s.Target.Cause == FailedVerification || s.urgent():
		return Needless
	case s.optional():
		return Required
	}
	return IfAble
}

// rollout has a word in common on masters that have the same change, whatever else their documents differ in.
func (s Situation) rollout() string {
	switch {
	case !s.State.Node.Shared || !s.optional():
		return ""
	case len(s.Variables) > 0:
		return strings.Join(s.Variables, " ")
	}
	return s.builds()
}

// builds sums up the agent and the programs that the target runs.
func (s Situation) builds() string {
	sum := sha256.New()
	fmt.Fprintln(sum, s.Agent)
	for _, u := range s.Target.Plan.Units {
		fmt.Fprintln(sum, u.Build)
	}
	return fmt.Sprintf("%.16x", sum.Sum(nil))
}

// backup wants one before existing data gets another etcd or another API server.
func (s Situation) backup() Need {
	store := s.Target.Plan.Datastore
	if store.Data == "" || !s.Stored.HasData || s.restoring() { // a restore keeps what was there
		return Needless
	}
	otherEtcd := slices.Contains(s.Changed, units.Path(plan.Etcd)) || s.otherBuild(plan.Etcd)
	switch {
	case s.Forced() && (otherEtcd || slices.Contains(s.Changed, store.VersionFile)):
		return IfAble
	case slices.Contains(s.Changed, store.VersionFile):
		return Required
	case otherEtcd && (s.migrates() || (s.optional() && slices.Contains(s.Running, plan.Etcd))):
		return Required
	case otherEtcd:
		return IfAble
	}
	return Needless
}

// trial puts a change that restarts something on trial against the health that there was before it.
func (s Situation) trial(restarts []string) (*state.Verification, Question) {
	node := state.NodeOf(s.Target.Plan)
	switch was := s.State.Verification; {
	case s.Target.Cause.GoesBack() || s.restoring(): // the health that there was is another cluster's
		return nil, NoQuestion
	case was != nil: // nothing has proved itself since that one began
		goal := was.Goal
		goal.Node = min(goal.Node, node.Want)
		return &state.Verification{Previous: was.Previous, Goal: goal, Outages: was.Outages}, NoQuestion
	case !s.optional() || len(restarts) == 0 || s.State.Current == 0:
		return nil, NoQuestion
	case s.Health == nil:
		return nil, AskHealth
	}
	goal := state.Goal{Running: slices.Clone(s.Health.Running), Well: s.Health.Well, Checks: s.Health.Checks}
	goal.Node = min(s.Health.Node, node.Want)
	for _, name := range node.Names() { // a unit that is new must at least not crash
		if !slices.Contains(s.State.Node.Names(), name) && len(goal.Well) > 0 {
			goal.Running = append(goal.Running, name)
		}
	}
	if len(goal.Running)+len(goal.Well) == 0 {
		return nil, NoQuestion
	}
	trial := &state.Verification{Previous: s.State.Current, Goal: goal}
	if r := s.rejection(); r != nil {
		trial.Outages = r.Outages
	}
	return trial, NoQuestion
}
