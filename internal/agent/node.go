package agent

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/host/machine"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// maxWatchPause spares an API server that is coming back to a whole fleet.
const maxWatchPause = 15 * time.Second

// confirmRanges runs as the machine boots. While that was off its range may have gone to another, so unless
// the API server says otherwise at once, the pods wait the few seconds until the kubelet says which it has.
func (a *Agent) confirmRanges(ctx context.Context, self state.Node) {
	inUse := machine.RangesInUse(a.Root)
	if !a.Live || len(inUse) == 0 || a.Root.Exists(plan.BridgeDevice) {
		return
	}
	api := a.Cluster(self)
	defer api.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if own, err := api.OwnNode(ctx); err == nil && policy.CareFor(own, inUse).Why == "" {
		return
	}
	if err := a.Root.Remove(plan.AllocatedNetwork); err != nil {
		a.Log.Warn(err.Error())
	}
}

// reliance completes a plan's with what shows only once the node has joined.
func (a *Agent) reliance(p *plan.Plan) plan.Dependencies {
	r := p.Node.Dependencies
	if !p.Node.Master {
		bundle, _ := p.File(plan.CABundle)
		cert, _ := a.Root.ReadFile(plan.KubeletClientCert) // then its issuer is not known
		r.Issuer = pki.CertsIn(bundle.Data).IssuerOf(cert)
	}
	if p.Node.Networked {
		r.PodRange = slices.Concat(p.Node.PodRange, machine.RangesInUse(a.Root))
	}
	return r
}

// succeed deletes the Node of the master whose volume this VM has taken over, as a providerID cannot be changed.
// Left there, it would be deleted by the cloud's controller whenever it was not Ready.
func (s *starter) succeed(ctx context.Context) error {
	if s.plan.Node.Successor == "" || len(s.state.Good) > 0 {
		return nil
	}
	return s.retry(ctx, "the API server to say whose the Node is", func(ctx context.Context) error {
		own, err := s.cluster.OwnNode(ctx)
		if err != nil || !own.LeftBehind(s.plan.Node.Successor) {
			return err
		}
		s.Log.Info("deleting the Node of the earlier VM, " + own.ProviderID)
		s.watcher.update(func() { s.noteRegistration(own) }) // so a cordon is kept
		s.state.Pending = append(slices.Clip(s.state.Pending), plan.Kubelet)
		return s.cluster.DeleteNode(ctx)
	})
}

// tendNode returns the action that has a deleted Node register again, and takes the pods off a range that it has lost.
func (s *starter) tendNode() action {
	var care policy.Care
	need := func(ctx context.Context) (string, error) {
		inUse := machine.RangesInUse(s.Root)
		if len(inUse) == 0 && !s.kubeletHasHadTime(ctx) { // it is about to register anyway
			return "", nil
		}
		api := s.Cluster(s.state.Node)
		defer api.Close()
		brief, cancel := context.WithTimeout(ctx, registrationTime)
		defer cancel()
		s.watcher.update(func() { s.watcher.node = nil })
		if own, err := api.OwnNode(brief); err == nil { // else the wait for health says why
			care = policy.CareFor(own, inUse)
			if care.Why != "" {
				return "restart " + plan.Kubelet + ", since " + care.Why, nil
			}
		}
		return "", nil
	}
	return onHost(need, func(ctx context.Context) error {
		s.Log.Warn(care.Why + "; the kubelet is started anew")
		s.state.Pending = append(slices.Clip(s.state.Pending), plan.Kubelet)
		if !care.Renumber {
			return nil
		}
		return s.renumber(ctx)
	})
}

func (s *starter) kubeletHasHadTime(ctx context.Context) bool {
	if s.pending(plan.Kubelet) {
		return false
	}
	unit, unitErr := s.unit(ctx, plan.Kubelet)
	started, err := s.Units.Started(ctx, plan.Kubelet)
	return unitErr == nil && err == nil && unit.Running() && time.Since(started) > registrationTime
}

// renumber leaves the kubelet stopped, and the runtime with no network until the kubelet gives it a range.
// The network's file goes last, so that a later run sees what an interrupted one has left undone.
func (s *starter) renumber(ctx context.Context) error {
	s.Log.Warn("stopping the pods that have an address, which another node may now hand out")
	if err := s.Units.Stop(ctx, plan.Kubelet); err != nil {
		return err
	}
	s.watcher.watchUnits(s.state)
	err := s.retry(ctx, "the pods to stop",
		func(ctx context.Context) error { return s.Host.Renumber(ctx, s.plan.Tools) })
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	return errors.Join(s.Root.Remove(plan.AllocatedNetwork), s.Units.Restart(ctx, plan.Containerd))
}

// keepCordon cordons a Node as soon as it has registered again, if it was cordoned before. It is not Ready until later.
func (s *starter) keepCordon(ctx context.Context) error {
	was := store.Registration(s.Root)
	if !was.Cordoned || s.goal.Node < state.Registered {
		return nil
	}
	wait := await.Wait{Log: s.Log, What: "the Node, to keep it cordoned", Pace: await.Every(50 * time.Millisecond)}
	poll(ctx, 2*registrationTime, wait, func(ctx context.Context) error {
		own, err := s.cluster.OwnNode(ctx)
		if err != nil || own.UID == was.UID {
			return nil //nolint:nilerr // finishNode sees to it once the API server answers
		}
		return s.cluster.Cordon(ctx)
	})
	return nil
}

// finishNode does what the kubelet does only when it registers, or may not do at all.
func (s *starter) finishNode(ctx context.Context) error {
	taints := state.TaintsOf(s.plan)
	if s.state.Labels != nil && !slices.Equal(s.state.Taints, taints) {
		s.Log.Warn("the changed taints were not applied, since a Node takes them only when it registers; " +
			"use kubectl taint")
	}
	s.state.Taints = taints
	return s.retry(ctx, "the Node to take its labels", s.claimNode)
}

func (s *starter) claimNode(ctx context.Context) error {
	s.watcher.update(func() { s.watcher.node = nil })
	own, err := s.cluster.OwnNode(ctx)
	if err != nil {
		return err
	}
	if care := policy.CareFor(own, machine.RangesInUse(s.Root)); care.Why != "" {
		return await.Stop(errors.New(care.Why)) // the next run sees to that
	}
	was, labels := store.Registration(s.Root), s.plan.Node.Labels
	if s.state.Labels == nil || !maps.Equal(s.state.Labels, labels) || own.UID != was.UID {
		if err := policy.CheckSkew(s.plan.Node.Version, s.cluster.Version(ctx)); err != nil {
			return await.Stop(err)
		}
		if err := s.cluster.Relabel(ctx, s.state.Labels, labels); err != nil {
			return err
		}
		s.state.Labels = labels
	}
	if own.UID != was.UID && was.Cordoned && !own.Cordoned {
		if err := s.cluster.Cordon(ctx); err != nil {
			return err
		}
		own.Cordoned = true
	}
	if slices.Contains(own.Holds, policy.ForUpgrade) {
		if err := uncordon(ctx, s.cluster, policy.ForUpgrade); err != nil {
			return err
		}
		own.Holds = nil
	}
	s.enrol(ctx, own) // while the Node still says that it has joined by token, if it has
	if r := s.reliance(s.plan); !reflect.DeepEqual(r, own.Dependencies) {
		if err := s.cluster.Declare(ctx, r); err != nil {
			return err
		}
		own.Dependencies = r
	}
	s.watcher.update(func() {
		if s.watcher.isUnproven(own) && s.watcher.node == nil { // so that it is looked at again
			s.watcher.node = &own
		}
		s.watcher.claimed = true
		s.noteRegistration(own)
	})
	return nil
}

// noteRegistration is called with the watcher's lock.
func (a *Agent) noteRegistration(own policy.Node) {
	if err := store.Put(a.Root, state.Registration{UID: own.UID, Cordoned: own.Cordoned}.File()); err != nil {
		a.Log.Warn("whether the Node is cordoned is not recorded: " + err.Error())
	}
}

// WatchNode follows this host's Node until ctx ends, so that Drift knows of it, and calls changed when that may matter.
func (a *Agent) WatchNode(ctx context.Context, changed chan<- struct{}) {
	w := &a.watcher
	see := func(own policy.Node) {
		w.update(func() {
			w.node = &own
			if was := store.Registration(a.Root); own.UID != "" && (own.UID == was.UID || was.UID == "") {
				a.noteRegistration(own)
			}
		})
		a.teller.update(func() { a.teller.node = &own })
		signal(a.noticeNews)
		signal(changed)
	}
	for pause := time.Duration(0); a.Live && await.Sleep(ctx, pause+await.NextBeat()); {
		self := a.self()
		if self.Name == "" {
			continue
		}
		api := a.Cluster(self)
		began := time.Now()
		if err := api.WatchNode(ctx, see); err != nil { // an outage is no drift, and status tells of it
			w.update(func() { w.node = nil })
			a.teller.locked(func() { a.teller.node = nil })
		}
		api.Close()
		pause = min(pause+time.Second, maxWatchPause)
		if time.Since(began) > maxWatchPause {
			pause = 0
		}
	}
}

// changedNode is called with the watcher's lock.
func (a *Agent) changedNode() string {
	own := a.watcher.node
	if own == nil {
		return ""
	}
	switch was, care := store.Registration(a.Root), policy.CareFor(*own, machine.RangesInUse(a.Root)); {
	case care.Why != "" && (was.UID != "" || a.watcher.claimed):
		return care.Why
	case !a.watcher.claimed:
	case a.isLeftCordoned(*own):
		return "the Node is still cordoned for an upgrade"
	case was.UID != "" && own.UID != was.UID:
		return "the Node has registered anew"
	case !reflect.DeepEqual(own.Dependencies, a.reliance(a.watcher.plan)):
		return "the Node no longer says what this host relies on"
	case a.watcher.lacksRecord(*own):
		return "the masters have no record of this VM"
	case a.watcher.isUnproven(*own):
		return ""
	}
	a.watcher.node = nil // it is looked at again when it changes
	return ""
}
