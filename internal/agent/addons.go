package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nodeagent/internal/apply/addons"
)

// addonTime is how long an add-on may wait for another that it needs.
const addonTime = time.Minute

// errAddon marks a failure that leaves the master as it is.
var errAddon = errors.New("an add-on is not applied, and the master runs on")

func (s *starter) applyAddons(ctx context.Context) error {
	files, stamp := addons.List(s.Root)
	if !s.d.Master || (s.stale && stamp == s.st.Addons) {
		return nil
	}
	if len(files) > 0 {
		brief, cancel := context.WithTimeout(ctx, addonTime)
		defer cancel()
		if err := s.withAPI(brief, "the API server to take the add-ons", addons.Load(s.Root, files).Apply); ctx.Err() != nil {
			return err
		} else if err != nil {
			return fmt.Errorf("%w: %s", errAddon, err.Error()) // not a time-out of the caller's
		}
		s.Status.Mark("add-ons applied")
	}
	s.st.Addons = stamp
	s.watchUnits(s.st)
	return nil
}
