package agent

import (
	"context"
	"slices"
	"strings"

	"nodeagent/internal/host/machine"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

// pauseToImport returns the image's archive of the pause image if containerd lacks that, and else "".
func (a *Agent) pauseToImport(ctx context.Context, tools plan.Tools) string {
	if tools.Pause == "" || !a.Host.LacksImage(ctx, tools, tools.Pause) {
		return ""
	}
	return machine.ArchiveOf(a.Root, tools.Pause)
}

// archives returns those that are to be imported: the one with the pause image, or the others.
func (s *starter) archives(ctx context.Context, pause bool) ([]string, error) {
	archives, err := machine.NewImages(s.Root, s.plan.Tools.ContainerdRoot)
	archives = slices.DeleteFunc(archives, func(archive string) bool {
		holds, _ := machine.Holds(s.Root, archive, s.plan.Tools.Pause) // importing it reports that
		return holds != pause
	})
	if pause && len(archives) == 0 {
		if lost := s.pauseToImport(ctx, s.plan.Tools); lost != "" {
			archives = []string{lost}
		}
	}
	return archives, err
}

// importImages returns the action that imports them. Only the pause image, which every pod needs, holds the kubelet up.
func (s *starter) importImages(pause bool) action {
	var archives []string
	need := func(ctx context.Context) (_ string, err error) {
		if archives, err = s.archives(ctx, pause); len(archives) == 0 {
			return "", err
		}
		return "import " + strings.Join(archives, ", ") + " into containerd", err
	}
	return onHost(need, func(ctx context.Context) error {
		if err := s.await(ctx, "containerd", state.Goal{Running: []string{plan.Containerd}}); err != nil {
			return err
		}
		for _, archive := range archives {
			s.Log.Info("importing " + archive)
			if err := s.Host.ImportImage(ctx, s.plan.Tools, archive); err != nil {
				return err
			}
		}
		return nil
	})
}
