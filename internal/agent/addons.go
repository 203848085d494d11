package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/controlplane/addons"
	"nodeagent/internal/plan"
)

// addonTime is how long an add-on may wait for another that it needs.
const addonTime = time.Minute

// errAddon marks a failure that leaves the master as it is.
var errAddon = errors.New("an add-on is not applied, and the master runs on")

// stampAddons returns the image's manifests, and a stamp that changes when they or a plan's do.
func (a *Agent) stampAddons(p *plan.Plan) (files []string, stamp string) {
	files, stamp = addons.List(a.Root)
	if len(p.Addons.URLs) > 0 || p.Addons.Prune {
		stamp += fmt.Sprintf("+%.8x", sha256.Sum256(fmt.Append(nil, p.Addons)))
	}
	return files, stamp
}

// addons applies a master's manifests. It tells of them only when they have changed, and
// applies them every time, which brings back an object that was deleted.
func (s *starter) addons() []action {
	if !s.plan.Node.Master {
		return nil
	}
	files, stamp := s.stampAddons(s.plan)
	changed, wanted, news := stamp != s.state.Addons, s.plan.Addons, ""
	s.watcher.update(func() { news = s.watcher.addonNews })
	switch {
	case s.stale && !changed && news == "":
		return nil
	case s.stale && !changed: // only these are sure to be as new as another master's
		wanted.URLs = addons.Unpinned(wanted.URLs)
	}
	a := onHost(nil, func(ctx context.Context) error {
		if err := s.applyAddons(ctx, files, wanted); errors.Is(err, errAddon) {
			s.addonFault = err
			return nil
		} else if err != nil {
			return err
		}
		s.state.Addons = stamp
		s.watcher.watchUnits(s.state)
		s.watcher.update(func() { s.watcher.addonNews = "" })
		return nil
	})
	if names := slices.Concat(files, addons.Shown(wanted.URLs)); changed && len(names) > 0 {
		a.need = says("apply " + strings.Join(names, ", "))
	}
	return []action{a}
}

func (s *starter) applyAddons(ctx context.Context, files []string, wanted plan.Addons) error {
	queue := addons.Load(s.Root, files)
	if len(wanted.URLs)+len(s.state.Manifests)+len(s.state.LeftAddons) > 0 || wanted.Prune {
		web := s.remote(s.target.Input)
		defer web.Close()
		queue.Remote = &addons.Remote{
			Root: s.Root, Web: web, Addons: wanted, Partial: s.stale, Digests: map[string]string{},
			Shared: s.state.Node.Shared, Known: s.state.Manifests,
		}
	} else if len(files) == 0 {
		return nil
	}
	brief, cancel := context.WithTimeout(ctx, addonTime)
	defer cancel()
	err := s.retry(brief, "the add-ons to be applied", func(ctx context.Context) error {
		return s.cluster.ApplyAddons(ctx, queue)
	})
	if queue.Remote != nil {
		s.noteAddons(ctx, queue.Remote, err == nil)
	}
	switch {
	case err == nil:
		s.Status.Mark("add-ons applied")
	case ctx.Err() == nil:
		return fmt.Errorf("%w: %s", errAddon, err.Error()) // not a time-out of the caller's
	}
	return err
}

func (s *starter) noteAddons(ctx context.Context, r *addons.Remote, whole bool) {
	for _, path := range r.Deleted {
		s.Log.Info("deleted " + addons.Describe(path) + ", which has left the manifests of ADDON_URLS")
	}
	if !whole { // none counts as applied, but some objects may have been, so the next run must sweep
		for source := range r.Digests {
			r.Digests[source] = ""
		}
		maps.Copy(r.Digests, s.state.Manifests)
		s.state.Manifests = r.Digests
		return
	}
	for _, path := range r.Left {
		s.warn(addons.Describe(path) + " has left the manifests of ADDON_URLS, and is not deleted")
	}
	if !r.Partial {
		s.state.Manifests, s.state.LeftAddons = r.Digests, r.Left
		return
	}
	for source, digest := range s.state.Manifests {
		r.Digests[source] = cmp.Or(r.Digests[source], digest)
	}
	gone := func(path string) bool { // it has not looked at the objects of the other URLs
		lingers, err := s.cluster.Lingers(ctx, path)
		return err == nil && !lingers
	}
	left := slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.state.LeftAddons, r.Left))))
	s.state.Manifests, s.state.LeftAddons = r.Digests, slices.DeleteFunc(left, gone)
}

// addonInterval is how often a manifest without a hash is asked for, and an object that has left is looked for.
const addonInterval = time.Minute

// WatchAddons lets Drift know of news in the add-ons that only the network can tell, until ctx ends.
func (a *Agent) WatchAddons(ctx context.Context) {
	w, follower := &a.watcher, addons.Follower{}
	for a.Live && await.Sleep(ctx, addonInterval+await.NextBeat()) {
		var urls []string
		master := false
		w.update(func() {
			if master = w.plan != nil && w.known().Master; master {
				urls = addons.Unpinned(w.plan.Addons.URLs)
			}
		})
		if !master {
			continue
		}
		if news := a.addonNews(ctx, follower, urls); news != "" {
			w.update(func() { w.addonNews = news })
		}
	}
}

func (a *Agent) addonNews(ctx context.Context, follower addons.Follower, urls []string) string {
	st, err := a.peek()
	if err != nil {
		return ""
	}
	api := a.Cluster(st.Node)
	defer api.Close()
	for _, path := range st.LeftAddons {
		if lingers, err := api.Lingers(ctx, path); err == nil && !lingers {
			return addons.Describe(path) + " is no longer left over"
		}
	}
	if len(urls) == 0 {
		return ""
	}
	current := a.Current()
	if current == nil {
		return ""
	}
	web := a.remote(current.Input)
	defer web.Close()
	if changed := follower.Changed(ctx, web, urls, st.Manifests); changed != "" {
		return changed + " has changed"
	}
	return ""
}
