package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"nodeagent/internal/apply/hostfiles"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/verify/health"
)

const (
	// How long a change has to bring back the health that there was before it.
	nodeTrial   = 30 * time.Second
	masterTrial = 3 * time.Minute
	// resumedTrial is a node's when an earlier run was cut short. The machine may
	// only now be booting, with its network and its runtime still to come.
	resumedTrial = 2 * time.Minute
	// cutOff ends a node's trial early if it loses the API server for so long,
	// so that it is back before the cluster gives it up.
	cutOff = 15 * time.Second
	// warmUp is how long after its start a kubelet may still be on its way to Ready.
	warmUp = 20 * time.Second
)

// trialError is a change that made the host less healthy.
type trialError struct{ error }

// prepareChange checks a change, and notes what it restarts and what it must live up to.
func (a *Agent) prepareChange(ctx context.Context, m *move, d *desired, changes []hostfiles.Change, next *state.State) error {
	if containerd, err := a.Systemd.State(ctx, plan.Containerd); err != nil {
		return err
	} else if containerd.Load == "not-found" {
		return errors.New("there is no " + plan.Containerd + "; bake containerd into the image")
	}
	if err := a.checkRules(ctx, m, d, changes); err != nil {
		return err
	}
	restarts, names := hostfiles.Affected(&d.plan, changes), d.node().Names()
	for _, name := range m.st.Node.Names() {
		if !slices.Contains(names, name) {
			restarts = append(restarts, name)
		}
	}
	next.Pending = slices.Compact(slices.Sorted(slices.Values(slices.Concat(m.st.Pending, restarts))))
	if len(restarts) > 0 {
		if err := a.takeTurn(ctx, m, d); err != nil {
			return err
		}
	}
	if err := a.backUpBefore(ctx, m, d, changes); err != nil {
		return err
	}
	if !m.fresh || m.back || m.st.Trial != nil || len(restarts) == 0 || !a.Root.Exists(state.GenerationPath(m.st.Current)) {
		return nil
	}
	goal, err := a.baseline(ctx, m.st)
	goal.Node = min(goal.Node, d.node().Want)
	for _, name := range names { // a unit that is new must at least not crash
		if !slices.Contains(m.st.Node.Names(), name) && len(goal.Well) > 0 {
			goal.Running = append(goal.Running, name)
		}
	}
	if len(goal.Running)+len(goal.Well) > 0 {
		next.Trial = &state.Trial{Previous: m.st.Current, Goal: goal}
	}
	return err
}

// baseline returns how healthy the host is. Just after a reboot it lets the units come up first.
func (a *Agent) baseline(ctx context.Context, st *state.State) (health.Goal, error) {
	checker := &health.Checker{Subject: st.Node.Subject, Systemd: &a.Systemd}
	defer checker.Close()
	for begun := time.Now(); ; {
		report, err := checker.Check(ctx, checker.Healthy())
		warming := slices.ContainsFunc(report.Units, func(u health.UnitReport) bool {
			return u.Restarts == 0 && !u.Stopped && (!u.Running || time.Since(u.Started) < warmUp)
		})
		if err != nil || report.Lacks(checker.Healthy()) == nil || !warming || !slices.Contains(st.Good, st.Current) ||
			time.Since(begun) > warmUp || !await.Sleep(ctx, 200*time.Millisecond) {
			return report.Attained(), errors.Join(err, ctx.Err())
		}
	}
}

// try starts a generation that is on trial, and ends the trial if it passes.
func (s *starter) try(ctx context.Context, resumed bool) error {
	limit := nodeTrial
	if s.d.Master {
		limit = masterTrial
	} else if resumed {
		limit = resumedTrial
	}
	// The verdict is reached even if the caller's time runs out, or a bad change would stay.
	trial, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})()
	reached := time.Now()
	s.goal, s.watch = s.st.Trial.Goal, func(r health.Report) error {
		if r.NodeFault == nil || r.Node > health.Unreachable || s.d.Master || resumed {
			reached = time.Now()
		} else if time.Since(reached) > cutOff {
			return r.NodeFault
		}
		return nil
	}
	err := s.startAll(trial)
	if err == nil {
		err = s.checker.Await(trial, health.Wait{Log: s.Log, What: "the node to be as healthy as before", Goal: s.goal, Settle: true, Each: s.watch})
	}
	switch {
	case err == nil:
		s.st.Trial = nil
	case !errors.Is(ctx.Err(), context.Canceled): // else the next run takes the trial up
		err = trialError{errors.New(err.Error())} // no longer a time-out of the caller's
	}
	return err
}

// takeBack undoes a move that failed its trial.
func (a *Agent) takeBack(ctx context.Context, m *move, cause error) error {
	previous, failed := m.st.Trial.Previous, m.to.Number
	a.Log.Warn(fmt.Sprintf("generation %d failed, so generation %d comes back: %v", failed, previous, cause))
	if _, bounded := ctx.Deadline(); bounded { // it is seen through, whatever --timeout says
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), masterTrial)
		defer cancel()
	}
	rejected := &state.Rejection{Fingerprint: m.to.Snapshot.Fingerprint(), Reason: cause.Error()}
	err := a.goBack(ctx, &move{st: m.st, forced: true, rejected: rejected}, m.to, previous)
	if m.st.Current != previous {
		m.st.Trial = nil
		return errors.Join(fmt.Errorf("generation %d failed: %w", failed, cause), fmt.Errorf("it cannot be rolled back: %w", err), m.st.Save(a.Root))
	}
	if err != nil && !errors.Is(err, ErrScript) && !errors.Is(err, errAddon) {
		return fmt.Errorf("%s; and generation %d is not healthy either: %w", rejected, previous, err)
	}
	return fmt.Errorf("%s; %w", rejected, ErrHeld)
}

// Rollback goes back to the last good generation before the current one, and
// holds it until the document changes.
func (a *Agent) Rollback(ctx context.Context) (generation int, err error) {
	if st, err := a.peek(); err != nil || st.Current == 0 {
		return 0, errors.Join(err, ErrNoGeneration)
	}
	lock, err := state.Acquire(ctx, a.Root, a.Log)
	if err != nil {
		return 0, err
	}
	defer lock.Release()
	st, current, err := a.loadCurrent(ctx)
	if err != nil {
		return 0, err
	}
	earlier := slices.DeleteFunc(slices.Clone(st.Good), func(n int) bool { return n >= st.Current })
	if len(earlier) == 0 {
		return 0, fmt.Errorf("generation %d has no good one before it to go back to", st.Current)
	}
	m := &move{st: st, rejected: st.Rejected}
	if m.rejected == nil { // else metadata still holds the document that was rejected then
		m.rejected = &state.Rejection{Fingerprint: current.Snapshot.Fingerprint()}
	}
	a.Status.Begin()
	defer func() {
		a.endTurn(ctx, m, err)
		a.Report(ctx, err)
	}()
	return slices.Max(earlier), a.goBack(ctx, m, current, slices.Max(earlier))
}

// goBack applies an earlier generation's input, under the credentials of the one that it leaves.
func (a *Agent) goBack(ctx context.Context, m *move, from state.Generation, number int) (err error) {
	if m.to, err = state.LoadGeneration(a.Root, number); err != nil {
		return err
	}
	snap := &m.to.Snapshot
	m.back, snap.Instance, snap.Endpoint = true, from.Snapshot.Instance, from.Snapshot.Endpoint
	d, err := a.build(ctx, m.st, m.to)
	if err != nil {
		return err
	}
	snap.Pinned = a.resolve(ctx, from.Snapshot, step.Set{step.Services}).Pin(d.Result, a.allKeys(d))
	return a.reach(ctx, m)
}

// allKeys returns an older plan's encryption configuration with the keys that
// have been added since, or nil if there are none.
func (a *Agent) allKeys(old *desired) []byte {
	planned, _ := old.planned(master.EncryptionFile) // a node has none
	before, err := pki.ParseEncryption(planned)
	now, nowErr := pki.ParseEncryption(old.stored.Files[master.EncryptionFile])
	if err != nil || nowErr != nil || bytes.Equal(before.Keeping(now).Text, planned) {
		return nil
	}
	return before.Keeping(now).Text
}

// checkMasterTrust refuses a bundle that shuts out every node, which no rollback would undo.
func checkMasterTrust(d *desired) error {
	signer, err := pki.ParseCerts(d.stored.Files[plan.PKIDir+"/ca.crt"])
	if err != nil || !d.stored.HasData || slices.ContainsFunc(d.Credentials.Bundle, signer[0].Equal) {
		return nil //nolint:nilerr // with no signer on disk there is nobody to shut out
	}
	return errors.New("the new CA_CERT is not applied, as it would shut out every certificate issued so far; during a rotation keep the old authority in CA_CERT_BUNDLE")
}
