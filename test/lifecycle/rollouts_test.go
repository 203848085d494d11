package lifecycle_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/api"
	"nodeagent/internal/policy"
	"nodeagent/internal/state/store"
	"nodeagent/test/fakehost"
)

// fleetKinds are the events of a history whose nodes take turns, and drain.
var fleetKinds = []kind{
	{(*simulation).editNodes}, {(*simulation).editNodes}, {(*simulation).editNodes}, {(*simulation).editMasters},
	{(*simulation).upgrade}, {(*simulation).upgrade}, {(*simulation).steer}, {(*simulation).announce},
	{(*simulation).toggleBudget}, {(*simulation).killDaemon}, {(*simulation).cutPower}, {(*simulation).cutPower},
	{(*simulation).toggleOutage}, {(*simulation).loseFile}, {(*simulation).deleteNode},
}

func newFleetHistory(random *rand.Rand) history {
	h := history{masters: among(random.IntN(6), 1, 1, 1, 1, 1, 3), nodes: 3, staged: true}
	for range 3 + random.IntN(6) {
		then := among[time.Duration](random.IntN(6), 0, 2, 6, 12, 25, 50) * time.Second
		kind := &fleetKinds[random.IntN(len(fleetKinds))]
		h.events = append(h.events, event{kind, random.IntN(60), random.IntN(60), then})
	}
	return h
}

// upgrade replaces the programs of all hosts, of which those that are off would start the new ones unasked.
func (s *simulation) upgrade(event) string {
	if slices.ContainsFunc(s.all, func(h *host) bool { return h.off }) {
		return ""
	}
	for _, h := range s.all {
		h.installKubernetes(nextVersion)
	}
	return "all hosts get Kubernetes " + nextVersion
}

func (s *simulation) steer(e event) string {
	s.control(among(e.variant, api.Controls.Pause, api.Controls.Resume, api.Controls.Retry))
	return among(e.variant, "fleet pause", "fleet resume", "fleet retry")
}

func (s *simulation) announce(e event) string {
	h := among(e.pick, s.nodes...)
	if e.variant%3 == 0 {
		h.machine.Announce()
		return h.machine.Name + " has no notice"
	}
	h.machine.Announce(spot)
	return h.machine.Name + " gets a notice"
}

func (s *simulation) toggleBudget(e event) string {
	h := among(e.pick, s.nodes...)
	h.machine.SetBudget(e.variant%3 > 0)
	return fmt.Sprint("a budget keeps a pod on ", h.machine.Name, ": ", e.variant%3 > 0)
}

func (s *simulation) calmFleet() {
	s.control(api.Controls.Resume)
	for _, h := range s.nodes {
		h.machine.Announce()
		h.machine.SetBudget(false)
	}
}

// keptLimit holds that at most one host is in a turn, as its own disk and its cordon show.
// One that was down already needs none.
func (p pool) keptLimit() error {
	var busy []string
	for _, h := range p {
		st, _ := store.Load(h.root)
		if h.off || (st.Verification == nil && !slices.Contains(h.ownNode().Holds, policy.ForUpgrade)) {
			continue
		}
		free := false
		h.With(func(api *fakehost.API) { free = api.Free[h.machine.Name] })
		if !free {
			busy = append(busy, h.machine.Name)
		}
	}
	if len(busy) > 1 {
		return fmt.Errorf("%s change together, and the limit is 1", strings.Join(busy, " and "))
	}
	return nil
}

// fleetConverged returns what keeps fleet status from exit 0, or a drain from being over.
func (s *simulation) fleetConverged() error {
	for _, h := range s.all {
		if holds := h.ownNode().Holds; len(holds) > 0 {
			return fmt.Errorf("%s stays cordoned for %v", h.machine.Name, holds)
		}
	}
	if summary := s.Summary(); !summary.Converged {
		return fmt.Errorf("the fleet never converges:\n%s", summary.Text())
	}
	return nil
}
