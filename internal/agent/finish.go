package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"nodeagent/internal/apply/addons"
)

// addonTime is how long an add-on may wait for another that it needs.
const addonTime = time.Minute

// errAddon marks a failure that leaves the master as it is.
var errAddon = errors.New("an add-on is not applied, and the master runs on")

// addons applies a master's manifests. It tells of them only when they have changed, and
// applies them every time, which brings back an object that was deleted.
func (s *starter) addons() []action {
	if !s.plan.Node.Master {
		return nil
	}
	files, stamp := addons.List(s.Root)
	changed := stamp != s.state.Addons
	if s.stale && !changed {
		return nil
	}
	a := onHost(nil, func(ctx context.Context) error {
		if err := s.applyAddons(ctx, files); err != nil {
			return err
		}
		s.state.Addons = stamp
		s.watcher.watchUnits(s.state)
		return nil
	})
	if changed && len(files) > 0 {
		a.need = says("apply " + strings.Join(files, ", "))
	}
	return []action{a}
}

func (s *starter) applyAddons(ctx context.Context, files []string) error {
	if len(files) == 0 {
		return nil
	}
	brief, cancel := context.WithTimeout(ctx, addonTime)
	defer cancel()
	queue := addons.Load(s.Root, files)
	err := s.retry(brief, "the API server to take the add-ons", func(ctx context.Context) error {
		return s.cluster.ApplyAddons(ctx, queue)
	})
	switch {
	case err == nil:
		s.Status.Mark("add-ons applied")
	case ctx.Err() == nil:
		return fmt.Errorf("%w: %s", errAddon, err.Error()) // not a time-out of the caller's
	}
	return err
}
