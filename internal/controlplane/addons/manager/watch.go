package manager

import (
	"context"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/controlplane/addons"
	"nodeagent/internal/plan"
)

// watchInterval is how often Watch fetches the manifests that have no hash, and looks for left-over objects.
const watchInterval = time.Minute

// Check is a check for drift.
func (m *Manager) Check(_ context.Context, p *plan.Plan) string {
	if !p.Node.Master {
		return ""
	}
	_, stamp := m.list(p)
	m.mu.Lock()
	defer m.mu.Unlock()
	if stamp != m.applied {
		return "the add-ons in " + plan.AddonDir + " or ADDON_URLS are not as they were applied"
	}
	return m.news
}

// Watch looks for changes that only the network can show, and hands them to Check, until ctx ends.
func (m *Manager) Watch(ctx context.Context) {
	follower := addons.Follower{}
	for await.Sleep(ctx, watchInterval+await.NextBeat()) {
		if news := m.poll(ctx, follower); news != "" {
			m.locked(func() { m.news = news })
		}
	}
}

func (m *Manager) poll(ctx context.Context, follower addons.Follower) string {
	st, err := m.config.States.Peek()
	if err != nil || !st.Node.Master {
		return ""
	}
	cluster := m.config.Connect(st.Node)
	defer cluster.Close()
	for _, path := range st.LeftAddons {
		if isGone(ctx, cluster, path) {
			return addons.Describe(path) + " is no longer left over"
		}
	}
	var urls []string
	if m.locked(func() { urls = m.urls }); len(urls) == 0 {
		return ""
	}
	current := m.config.States.Current()
	if current == nil {
		return ""
	}
	web := m.config.Web(current.Input)
	defer web.Close()
	if changed := follower.Changed(ctx, web, urls, st.Manifests); changed != "" {
		return changed + " has changed"
	}
	return ""
}
